/* The C ABI from C, on tests/deploy/format1.model. */
#include <hybrid/c_api.h>
#include <string.h>

#include "check.h"

int main(int argc, char** argv) {
  hybrid_model* model;
  hybrid_context* context;
  hybrid_tensor data, scores;
  size_t index;
  CHECK(argc == 2);
  CHECK(hybrid_model_load(NULL, &model) == HYBRID_BAD_ARGUMENT && !model);
  CHECK(hybrid_context_run(NULL) == HYBRID_BAD_ARGUMENT && strstr(hybrid_last_error(), "null"));

  CHECK(hybrid_model_load(argv[1], &model) == HYBRID_OK);
  CHECK(hybrid_model_signature_count(model) == 2 && hybrid_model_tensor_count(model, HYBRID_INPUT) == 2);
  CHECK(hybrid_model_tensor(model, 1, HYBRID_INPUT, 0, &data) == HYBRID_OK && data.shape[0] == 4096 && !data.data);
  CHECK(hybrid_model_find_tensor(model, HYBRID_INPUT, "data", &index) == HYBRID_OK);
  CHECK(hybrid_context_create(model, 1, &context) == HYBRID_OK);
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
