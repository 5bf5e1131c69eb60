// The thread pool and the routines, on buffers of exactly the promised sizes so that the sanitizers see any overrun.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "check.h"
#include "routines.h"
#include "thread_pool.h"

using namespace hybrid::runtime;

namespace {

void each_task_runs_once(ThreadPool& pool, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    std::vector<int> counts(round % 150);
    pool.for_ranges(counts.size(), [&](int64_t begin, int64_t end) {
      CHECK(begin < end);
      for (int64_t task = begin; task < end; ++task) ++counts[task];
    });
    CHECK(std::all_of(counts.begin(), counts.end(), [](int count) { return count == 1; }));
  }
}

void callers_share_a_pool_that_changes_size() {
  ThreadPool pool(3);
  std::thread other([&] { each_task_runs_once(pool, 6000); });
  for (int threads : {2, 7, 1, 4}) {
    pool.resize(threads);
    each_task_runs_once(pool, 1500);
  }
  other.join();
}

void a_sleeping_worker_wakes() {
  ThreadPool pool(2);
  pool.start();
  std::atomic<bool> helped{false};
  const auto caller = std::this_thread::get_id();
  for (int attempt = 0; attempt < 1000 && !helped; ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    pool.for_ranges(2, [&](int64_t, int64_t) {
      if (std::this_thread::get_id() != caller) helped = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    });
  }
  CHECK(helped);
}

void the_largest_task_count_is_split_exactly() {
  ThreadPool pool(3);
  std::atomic<int64_t> total{0};
  pool.for_ranges(INT64_MAX, [&](int64_t begin, int64_t end) { total += end - begin; });
  CHECK(total == INT64_MAX);
}

template <class T>
void argsort_is_a_stable_sort(Element element, int64_t length) {
  std::mt19937 random(0);
  std::vector<T> data(length);
  for (T& value : data) value = static_cast<T>(random() % 41) - 20;
  std::vector<int64_t> order(length), expected(length);
  std::iota(expected.begin(), expected.end(), 0);
  std::stable_sort(expected.begin(), expected.end(), [&](int64_t a, int64_t b) { return data[a] > data[b]; });
  const int64_t parameters[] = {static_cast<int64_t>(element), 1, length, 1};
  void* operands[] = {data.data(), order.data()};
  ThreadPool pool(1);
  run_routine(Routine::kArgSort, parameters, operands, pool);
  CHECK(order == expected);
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
  const int64_t parameters[] = {static_cast<int64_t>(element), 1, count, 0};
  void* operands[] = {boxes.data(), classes.data(), valid.data(), kept.data(), scratch.data()};
  ThreadPool pool(1);
  run_routine(Routine::kSuppress, parameters, operands, pool);
  CHECK(kept == valid);
}

}  // namespace

int main() {
  callers_share_a_pool_that_changes_size();
  a_sleeping_worker_wakes();
  the_largest_task_count_is_split_exactly();
  for (int64_t length : {0, 1, 9, 17, 95, 96, 1001}) {
    argsort_is_a_stable_sort<float>(Element::kFloat32, length);
    argsort_is_a_stable_sort<double>(Element::kFloat64, length);
    argsort_is_a_stable_sort<int64_t>(Element::kInt64, length);
    suppress_keeps_separate_boxes<float>(Element::kFloat32, length);
    suppress_keeps_separate_boxes<double>(Element::kFloat64, length);
  }
}
