// <hybrid/model.h> on tests/deploy/formatN.model, which tests/deploy/make_sample.py describes.
#include <hybrid/model.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include "check.h"
#include "failure.h"
#include "model_file.h"
#include "usable_cpus.h"

namespace {

std::atomic<size_t> allocations{0};
std::string sample_path, sample, scratch_path;

template <class Action>
bool throws(hybrid_status status, const char* text, Action action) {
  try {
    action();
  } catch (const hybrid::Error& error) {
    if (error.status() == status && std::strstr(error.what(), text)) return true;
    fprintf(stderr, "status %d: %s\n", error.status(), error.what());
  }
  return false;
}

const std::string& saved(const std::string& content) {
  std::ofstream(scratch_path, std::ios::binary) << content;
  return scratch_path;
}

bool refused(const std::string& path, hybrid_status status, const char* text) {
  return throws(status, text, [&] { hybrid::Model model(path); });
}

// The descriptor follows the note's name.
size_t descriptor_offset() { return sample.find(std::string("hybrid\0\0", 8)) + 8; }

void run_and_check(hybrid::Context& context, float value) {
  const hybrid::Tensor data = context.input("data"), shift = context.input(1), scores = context.output("scores");
  std::fill_n(data.data<float>(), data.size(), value);
  std::fill_n(shift.data<int32_t>(), shift.size(), 7);
  context.run();
  for (size_t index = 0; index < scores.size(); ++index) {
    CHECK(scores.data<float>()[index] == (index % 2 ? 15 : 6) * value + 7);
  }
}

void signatures_are_selected_by_number_or_shape() {
  hybrid::Model model(sample_path);
  CHECK(model.target() == "x86-64-v2" && model.num_signatures() == 2 && model.num_outputs() == 3);
  const float row[] = {5, -1, 2};
  model.input(0).copy_from(row, {1, 3});
  model.run();
  const int64_t* order = model.output("order").data<int64_t>();
  CHECK(order[0] == 1 && order[1] == 2 && order[2] == 0);
  model.select({{"data", {4096, 3}}});
  CHECK(model.output(0).shape() == hybrid::Shape{4096, 2} && model.output(1).data<int64_t>() == order);
  run_and_check(model, 3);
  model.select(0);
  run_and_check(model, 4);
}

void a_seed_repeats_the_random_numbers() {
  hybrid::Model model(sample_path);
  const auto draw = [&] { return model.run(), *model.output("noise").data<float>(); };
  const float first = draw();
  CHECK(draw() != first);
  model.seed(0);
  CHECK(draw() == first);
}

void running_allocates_nothing() {
  hybrid::Model model(sample_path, 3);
  const size_t before = allocations;
  for (size_t signature : {0, 1}) model.select(signature), model.run();
  CHECK(before > 0 && allocations == before);
}

void threads_share_a_model_that_they_outlive() {
  std::vector<std::thread> threads;
  {
    const hybrid::Model model(sample_path, 1);
    for (int number = 1; number <= 3; ++number) {
      threads.emplace_back([number, context = model.context(number)]() mutable {
        context.select(1);
        for (int round = 0; round < 20; ++round) run_and_check(context, static_cast<float>(number * round));
      });
    }
  }
  for (std::thread& thread : threads) thread.join();
}

size_t running_threads() {
  const std::filesystem::directory_iterator tasks("/proc/self/task");
  return std::distance(begin(tasks), end(tasks));
}

void contexts_share_workers() {
  const hybrid::Model model(sample_path, hybrid::runtime::usable_cpus() + 1);
  const size_t before = running_threads();
  std::vector<hybrid::Context> contexts;
  for (int count = 0; count < 8; ++count) contexts.push_back(model.context(2));
  for (hybrid::Context& context : contexts) context.select(1), run_and_check(context, 2);
  CHECK(running_threads() <= before);
}

void mistakes_are_explained() {
  hybrid::Model model(sample_path);
  const float row[4] = {};
  const auto wrong = HYBRID_BAD_ARGUMENT;
  CHECK(throws(wrong, "no input named 'x\\x1b'; the model has 'data', 'shift'", [&] { model.input("x\x1b"); }));
  CHECK(throws(wrong, "no output 3", [&] { model.output(3); }));
  CHECK(throws(wrong, "'shift' has dtype int32, not float32", [&] { model.input(1).data<float>(); }));
  CHECK(throws(wrong, "'data' has shape (1, 3), not (4)", [&] { model.input(0).copy_from(row, {4}); }));
  CHECK(throws(wrong, "not compiled for the shape 'data' (2, 4)", [&] { model.select({{"data", {2, 4}}}); }));
  CHECK(throws(wrong, "no signature 2", [&] { model.select(2); }));
  CHECK(throws(wrong, "number of threads", [&] { model.set_threads(-1); }));
  run_and_check(model, 1);
}

void any_size_is_selected_and_runs_without_allocating() {
  hybrid::Model model(sample_path, 3);
  CHECK(model.output_axes(0) == std::vector<std::string>{"rows", ""} && model.input_axes(0, 1)[0].empty());
  for (int64_t rows : {5, 0, 1, 4096, 4097, 100000, 17}) {
    model.select({{"data", {rows, 3}}});
    CHECK(model.output("order").shape() == hybrid::Shape{rows, 3});
    const size_t before = allocations;
    model.run();
    CHECK(allocations == before);
    run_and_check(model, static_cast<float>(rows % 9));
  }
  model.select(0);
  CHECK(model.input(0).shape() == hybrid::Shape{1, 3});
}

void a_tensor_moves_only_to_grow_and_an_old_one_stays_valid() {
  hybrid::Model model(sample_path);
  const hybrid::Tensor old = model.input("data"), shift = model.input("shift");
  old.data<float>()[2] = 5;
  model.select({{"data", {9000, 3}}});
  float* moved = model.input("data").data<float>();
  CHECK(moved != old.data<float>() && moved[2] == 5 && moved[3 * 9000 - 1] == 0);
  CHECK(old.data<float>()[2] == 5 && old.size() == 3 && model.input("shift").raw_data() == shift.raw_data());
  for (int64_t rows : {2, 4096, 9000}) {
    model.select({{"data", {rows, 3}}});
    CHECK(model.input("data").data<float>() == moved);
  }
}

void refused_sizes_change_nothing() {
  hybrid::Model model(sample_path);
  model.select({{"data", {6, 3}}});
  const auto refuses = [&](const std::vector<std::pair<std::string, hybrid::Shape>>& shapes, const char* text) {
    return throws(HYBRID_BAD_ARGUMENT, text, [&] { model.select(shapes); });
  };
  CHECK(refuses({{"data", {100001, 3}}}, "cannot take rows=100001: it needs rows <= 100000"));
  CHECK(refuses({{"data", {INT64_MAX, 3}}}, "it needs rows <= 100000"));
  CHECK(refuses({{"data", {-1, 3}}}, "it needs rows >= 0"));
  CHECK(refuses({{"data", {6}}}, "only for 'data' (rows, 3), 'shift' (1) or 'data' (4096, 3)"));
  CHECK(refuses({{"data", {6, 3}}, {"data", {7, 3}}}, "two shapes are given for 'data'"));
  CHECK(model.output(0).shape() == hybrid::Shape{6, 2});
  run_and_check(model, 2);
}

void threads_select_sizes_of_their_own() {
  const hybrid::Model model(sample_path, 1);
  std::vector<std::thread> threads;
  for (int number = 1; number <= 3; ++number) {
    threads.emplace_back([number, context = model.context(number)]() mutable {
      for (int round = 0; round < 20; ++round) {
        context.select({{"data", {number * round * 101, 3}}});
        run_and_check(context, static_cast<float>(round));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

void bad_files_are_refused() {
  CHECK(refused(scratch_path + ".missing", HYBRID_CANNOT_READ, "No such file"));
  CHECK(refused(".", HYBRID_CANNOT_READ, "Is a directory"));
  CHECK(refused(saved(""), HYBRID_BAD_MODEL, "is empty"));
  CHECK(refused(saved("{\"nodes\": []}"), HYBRID_BAD_MODEL, "not a compiled model"));
  CHECK(refused("/proc/self/exe", HYBRID_BAD_MODEL, "not a compiled model"));
  for (size_t size = sample.size() - 1; size > 0; size = size * 15 / 16) {
    CHECK(refused(saved(sample.substr(0, size)), HYBRID_BAD_MODEL, "cut short"));
  }
  std::string changed = sample;
  changed[descriptor_offset()] = 5;
  CHECK(refused(saved(changed), HYBRID_UNSUPPORTED, "format 5, which is newer"));
  changed = sample;
  changed.replace(changed.find("popcnt"), 6, "future");
  CHECK(refused(saved(changed), HYBRID_BAD_MODEL, "checksum"));
  hybrid::runtime::seal_model(scratch_path);
  CHECK(refused(scratch_path, HYBRID_UNSUPPORTED, "this CPU lacks ('future')"));
}

void a_loaded_model_survives_its_file() {
  hybrid::Model model(saved(sample));
  saved("overwritten");
  run_and_check(model, 2);
}

// Whichever byte is damaged, the model is refused or still right.
void damage_never_goes_unnoticed() {
  std::mt19937 random(0);
  int caught = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string changed = sample;
    changed[round < 512 ? round : random() % sample.size()] ^= static_cast<char>(1 + random() % 255);
    try {
      hybrid::Model model(saved(changed), 1);
      run_and_check(model, 2);
    } catch (const hybrid::Error&) {
      ++caught;
    }
  }
  CHECK(caught > 500);
}

// With the checksum made right again, the parser itself meets the damage.
void forged_descriptors_are_read_safely() {
  std::mt19937 random(0);
  const int64_t values[] = {0, 1, 2, 9, -1, -2, 1 << 20, int64_t{1} << 45, INT64_MAX, INT64_MIN};
  uint32_t bytes;
  std::memcpy(&bytes, &sample[descriptor_offset() - 16], sizeof bytes);
  int caught = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string changed = sample;
    std::memcpy(&changed[descriptor_offset() + random() % (bytes / 8) * 8], &values[random() % std::size(values)], 8);
    try {
      hybrid::runtime::seal_model(saved(changed));
      hybrid::runtime::describe_model(scratch_path);
    } catch (const hybrid::runtime::Failure&) {
      ++caught;
    }
  }
  CHECK(caught > 500);
}

float add(hybrid::Context& context, float value) {
  const hybrid::Tensor data = context.input("data");
  std::fill_n(data.data<float>(), data.size(), value);
  context.run();
  return context.output(0).data<float>()[0];
}

void each_context_keeps_its_own_state() {
  hybrid::Model model(sample_path);
  hybrid::Context other = model.context();
  CHECK(model.num_inputs() == 1 && model.num_states() == 2 && model.state(0).name() == "totals");
  CHECK(add(model, 1) == 3 && add(other, 10) == 30 && add(model, 2) == 9 && add(model, 1) == 12);
  CHECK(throws(HYBRID_BAD_ARGUMENT, "a cache of capacity 3 cannot hold 4 positions", [&] { add(model, 1); }));
  CHECK(model.state("totals").data<float>()[2] == 4 && *model.state("count").data<int64_t>() == 3);
  const size_t before = allocations;
  model.reset();
  model.run();
  CHECK(allocations == before && add(model, 1) == 6 && add(other, 10) == 60);
  CHECK(throws(HYBRID_BAD_ARGUMENT, "no input named 'totals'", [&] { model.input("totals"); }));
  CHECK(throws(HYBRID_BAD_ARGUMENT, "there is no state 2", [&] { model.state(2); }));
}

void state_takes_another_shape_only_after_a_reset() {
  hybrid::Model model(sample_path);
  model.select({{"data", {4, 3}}});
  CHECK(add(model, 1) == 3);
  model.select(1);
  CHECK(throws(HYBRID_BAD_ARGUMENT, "'totals' is in use with the shape (4, 3)", [&] { model.select({{"data", {900, 3}}}); }));
  CHECK(add(model, 1) == 6);
  model.reset();
  model.select({{"data", {900, 3}}});
  CHECK(model.state(0).shape() == hybrid::Shape{900, 3} && add(model, 2) == 6 && model.state(0).data<float>()[2699] == 2);
}

// The sample adds up the elements that are not zero, and here the first `count` of `length` are ones.
void run_stages(hybrid::Context& context, int64_t length, int64_t count) {
  context.select({{"data", {length}}});
  float* data = context.input("data").data<float>();
  std::fill(std::fill_n(data, count, 1.0f), data + length, 0.0f);
  *context.input("axis").data<int64_t>() = 1;
  context.run();
  const hybrid::Tensor totals = context.output("totals");
  CHECK(totals.shape() == hybrid::Shape{1, count} && context.output(1).shape() == hybrid::Shape{2, count});
  for (int64_t index = 0; index < count; ++index) CHECK(totals.data<float>()[index] == index + 1);
}

void outputs_of_stages_exist_only_after_a_run() {
  hybrid::Model model(sample_path);
  const auto has_none = [&] { return throws(HYBRID_BAD_ARGUMENT, "take the output 'totals' after a run", [&] { model.output(0); }); };
  CHECK(model.num_outputs() == 3 && model.output_axes(0) == std::vector<std::string>{"", "found0_"} && has_none());
  run_stages(model, 5, 3);
  *model.input("axis").data<int64_t>() = 0;
  CHECK(throws(HYBRID_BAD_ARGUMENT, "data that gives the node 'totals' [1]", [&] { model.run(); }) && has_none());
  run_stages(model, 5, 0);
  model.select(0);
  CHECK(has_none());

  hybrid_model* raw = nullptr;
  hybrid_tensor tensor;
  CHECK(hybrid_model_load(sample_path.c_str(), &raw) == HYBRID_OK);
  CHECK(hybrid_model_tensor(raw, 0, HYBRID_INPUT, 0, &tensor) == HYBRID_OK);
  CHECK(hybrid_model_tensor(raw, 0, HYBRID_OUTPUT, 0, &tensor) == HYBRID_BAD_ARGUMENT);
  hybrid_model_free(raw);
}

void stages_allocate_only_to_grow() {
  hybrid::Model model(sample_path, 3);
  run_stages(model, 4, 2);
  const hybrid::Tensor old = model.output(0);
  run_stages(model, 50000, 50000);
  CHECK(old.data<float>()[1] == 2 && model.output(0).raw_data() != old.raw_data());
  const void* address = model.output(0).raw_data();
  for (int64_t count : {0, 1, 49999, 7}) {
    std::fill(std::fill_n(model.input(0).data<float>(), count, 1.0f), model.input(0).data<float>() + 50000, 0.0f);
    const size_t before = allocations;
    model.run();
    CHECK(allocations == before && model.output(0).shape()[1] == count && model.output(0).raw_data() == address);
  }
}

void stages_draw_from_the_seed() {
  hybrid::Model model(sample_path);
  const auto draw = [&] { return run_stages(model, 3, 2), *model.output("noise").data<float>(); };
  const float first = draw();
  CHECK(draw() != first);
  model.seed(0);
  CHECK(draw() == first);
}

}  // namespace

// Out of line, or GCC takes the pairing of `new` with `free` for a mistake.
__attribute__((noinline)) void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = malloc(bytes)) return memory;
  throw std::bad_alloc();
}
__attribute__((noinline)) void operator delete(void* memory) noexcept { free(memory); }
__attribute__((noinline)) void operator delete(void* memory, size_t) noexcept { free(memory); }

int main(int argc, char** argv) {
  CHECK(argc == 2);
  sample_path = argv[1];
  std::ostringstream content;
  content << std::ifstream(sample_path, std::ios::binary).rdbuf();
  sample = content.str();
  scratch_path = std::filesystem::temp_directory_path() / "hybrid-model-XXXXXX";
  CHECK(close(mkstemp(scratch_path.data())) == 0);

  if (sample[descriptor_offset()] == 4) {
    outputs_of_stages_exist_only_after_a_run();
    stages_allocate_only_to_grow();
    stages_draw_from_the_seed();
    forged_descriptors_are_read_safely();
    return !std::filesystem::remove(scratch_path);
  }
  if (sample[descriptor_offset()] == 3) {
    each_context_keeps_its_own_state();
    state_takes_another_shape_only_after_a_reset();
    forged_descriptors_are_read_safely();
    return !std::filesystem::remove(scratch_path);
  }
  signatures_are_selected_by_number_or_shape();
  a_seed_repeats_the_random_numbers();
  running_allocates_nothing();
  threads_share_a_model_that_they_outlive();
  contexts_share_workers();
  mistakes_are_explained();
  if (sample[descriptor_offset()] >= 2) {
    any_size_is_selected_and_runs_without_allocating();
    a_tensor_moves_only_to_grow_and_an_old_one_stays_valid();
    refused_sizes_change_nothing();
    threads_select_sizes_of_their_own();
  }
  bad_files_are_refused();
  a_loaded_model_survives_its_file();
  damage_never_goes_unnoticed();
  forged_descriptors_are_read_safely();
  std::filesystem::remove(scratch_path);
}
