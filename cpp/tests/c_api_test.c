/* The C ABI from C, on tests/deploy/format1.model or format2.model. */
#include <hybrid/c_api.h>
#include <string.h>

#include "check.h"

/* As a program of the first release selects shapes. */
static void a_number_stands_for_any_sizes(const hybrid_model* model) {
  int64_t shape[] = {9000, 3};
  const hybrid_tensor wanted = {"data", HYBRID_FLOAT32, 2, shape, 0, 0, NULL};
  hybrid_context* context;
  hybrid_tensor described, before, after;
  size_t number, other;
  CHECK(hybrid_model_find_signature(model, &wanted, 1, &number) == HYBRID_OK && number == 2);
  CHECK(hybrid_model_find_signature(model, &wanted, 1, &other) == HYBRID_OK && other == number);
  CHECK(hybrid_model_tensor(model, number, HYBRID_OUTPUT, 0, &described) == HYBRID_OK);
  for (shape[0] = 1; shape[0] < 200; ++shape[0]) {
    CHECK(hybrid_model_find_signature(model, &wanted, 1, &other) == HYBRID_OK && (other == 0) == (shape[0] == 1));
  }
  CHECK(described.shape[0] == 9000 && described.size == 18000 && hybrid_model_signature_count(model) == 2);

  CHECK(hybrid_context_create(model, 1, &context) == HYBRID_OK);
  CHECK(hybrid_context_tensor(context, HYBRID_OUTPUT, 0, &before) == HYBRID_OK);
  CHECK(hybrid_context_select(context, other + 1) == HYBRID_BAD_ARGUMENT);
  CHECK(hybrid_context_select(context, number) == HYBRID_OK && hybrid_context_run(context) == HYBRID_OK);
  CHECK(hybrid_context_tensor(context, HYBRID_OUTPUT, 0, &after) == HYBRID_OK && after.shape[0] == 9000);
  CHECK(before.shape[1] == 2 && *(float*)before.data == 0);
  hybrid_context_free(context);
}

int main(int argc, char** argv) {
  hybrid_model* model;
  hybrid_context* context;
  hybrid_tensor data, scores;
  size_t index;
  const char* axis;
  CHECK(argc == 2);
  CHECK(hybrid_model_load(NULL, &model) == HYBRID_BAD_ARGUMENT && !model);
  CHECK(hybrid_context_run(NULL) == HYBRID_BAD_ARGUMENT && strstr(hybrid_last_error(), "null"));

  CHECK(hybrid_model_load(argv[1], &model) == HYBRID_OK);
  CHECK(hybrid_model_signature_count(model) == 2 && hybrid_model_tensor_count(model, HYBRID_INPUT) == 2);
  CHECK(hybrid_model_tensor(model, 1, HYBRID_INPUT, 0, &data) == HYBRID_OK && data.shape[0] == 4096 && !data.data);
  CHECK(hybrid_model_find_tensor(model, HYBRID_INPUT, "data", &index) == HYBRID_OK);
  CHECK(hybrid_model_axis_name(model, 0, HYBRID_INPUT, 0, 2, &axis) == HYBRID_BAD_ARGUMENT);
  CHECK(hybrid_model_axis_name(model, 0, HYBRID_INPUT, 0, 0, &axis) == HYBRID_OK);
  if (*axis) a_number_stands_for_any_sizes(model);
  CHECK(hybrid_context_create(model, 1, &context) == HYBRID_OK);
  CHECK(hybrid_model_tensor_count(model, HYBRID_STATE) == 0 && hybrid_context_reset(context) == HYBRID_OK);
  hybrid_model_free(model);

  CHECK(hybrid_context_tensor(context, HYBRID_INPUT, index, &data) == HYBRID_OK);
  CHECK(hybrid_context_tensor(context, HYBRID_OUTPUT, 0, &scores) == HYBRID_OK);
  CHECK(data.dtype == HYBRID_FLOAT32 && data.size == 3 && data.bytes == 12 && (uintptr_t)data.data % 64 == 0);
  ((float*)data.data)[2] = 2;
  CHECK(hybrid_context_run(context) == HYBRID_OK);
  CHECK(((float*)scores.data)[0] == 6 && ((float*)scores.data)[1] == 12);
  hybrid_context_free(context);
  return 0;
}
