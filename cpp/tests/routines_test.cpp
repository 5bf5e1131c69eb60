// The routines, on buffers of exactly the promised sizes so that the sanitizers see any overrun.
#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "check.h"
#include "routines.h"

using namespace hybrid::runtime;

namespace {

void run(const RoutineCall& call, void* const* operands) {
  call.run(operands, 0, call.rows(), call.scratch_for_caller(operands));
}

template <class T>
void argsort_is_a_stable_sort(Element element, int64_t length) {
  std::mt19937 random(0);
  std::vector<T> data(length);
  for (T& value : data) value = static_cast<T>(random() % 41) - 20;
  std::vector<int64_t> order(length), expected(length);
  std::iota(expected.begin(), expected.end(), 0);
  std::stable_sort(expected.begin(), expected.end(), [&](int64_t a, int64_t b) { return data[a] > data[b]; });
  void* operands[] = {data.data(), order.data()};
  run({Routine::kArgSort, {static_cast<int64_t>(element), 1, length, 1}}, operands);
  CHECK(order == expected);
  for (int64_t count : {std::min<int64_t>(length, 1), length / 30, length / 3, length}) {
    std::vector<int64_t> first(count), scratch(4 * count + 256);
    void* with_scratch[] = {data.data(), first.data(), scratch.data()};
    run({Routine::kFirstInOrder, {static_cast<int64_t>(element), 1, length, 1, count}}, with_scratch);
    CHECK(std::equal(first.begin(), first.end(), expected.begin()));
  }
}

// Boxes that are all apart fill the scratch to its end.
template <class T>
void suppress_keeps_separate_boxes(Element element, int64_t count) {
  std::vector<T> boxes;
  for (int64_t index = 0; index < count; ++index) {
    for (int64_t corner : {index, index, index + 1, index + 1}) boxes.push_back(static_cast<T>(corner));
  }
  std::vector<int32_t> classes(count);
  std::vector<uint8_t> valid(count, 1), kept(count);
  std::vector<uint64_t> scratch(6 * count + 64);
  void* operands[] = {boxes.data(), classes.data(), valid.data(), kept.data(), scratch.data()};
  run({Routine::kSuppress, {static_cast<int64_t>(element), 1, count, 0}}, operands);
  CHECK(kept == valid);
}

void a_routine_is_worth_threads_by_its_rows_and_size() {
  const auto worth = [](Routine routine, int64_t rows, int64_t length) {
    return RoutineCall{routine, {0, rows, length, 0}}.threads();
  };
  CHECK(worth(Routine::kArgSort, 1, 1 << 20) == 1 && worth(Routine::kArgSort, 100, 3) == 1);
  CHECK(worth(Routine::kArgSort, 100, 64) == 12 && worth(Routine::kCumulativeSum, 100, 64) == 1);
  CHECK(worth(Routine::kCumulativeSum, 0, 0) == 1);
  // The most positions whose candidates fit a worker's scratch.
  CHECK((RoutineCall{Routine::kFirstInOrder, {0, 8, 1 << 20, 0, 16320}}.threads() == 8));
  CHECK((RoutineCall{Routine::kFirstInOrder, {0, 8, 1 << 20, 0, 16321}}.threads() == 1));
  // The most boxes whose scratch fits a worker's.
  CHECK(worth(Routine::kSuppress, 8, 10912) == 8 && worth(Routine::kSuppress, 8, 10913) == 1);
}

}  // namespace

int main() {
  a_routine_is_worth_threads_by_its_rows_and_size();
  for (int64_t length : {0, 1, 9, 17, 95, 96, 1001}) {
    argsort_is_a_stable_sort<float>(Element::kFloat32, length);
    argsort_is_a_stable_sort<double>(Element::kFloat64, length);
    argsort_is_a_stable_sort<int64_t>(Element::kInt64, length);
    suppress_keeps_separate_boxes<float>(Element::kFloat32, length);
    suppress_keeps_separate_boxes<double>(Element::kFloat64, length);
  }
}
