#include "routines.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "sorting.h"
#include "widest_vectors.h"
#include "worker.h"

namespace hybrid::runtime {
namespace {

// What is worth one thread: some microseconds of work.
constexpr int64_t kSortElementsPerThread = 512;
constexpr int64_t kSumElementsPerThread = 8192;
constexpr int64_t kScannedElementsPerThread = 8192;
constexpr int64_t kBoxesPerThread = 128;

constexpr int64_t kBoxesPerCheck = 256;

// Each addition waits for the one before it, so several rows side by side take no longer than one.
template <int kRows, class T>
void cumulative_sums(const T* data, T* totals, int64_t length) {
  // Integers wrap, as NumPy's do.
  std::conditional_t<std::is_floating_point_v<T>, double, uint64_t> running[kRows] = {};
  for (int64_t index = 0; index < length; ++index) {
    for (int row = 0; row < kRows; ++row) running[row] += data[row * length + index];
    for (int row = 0; row < kRows; ++row) totals[row * length + index] = static_cast<T>(running[row]);
  }
}

// The boxes of one class that have stayed so far, a column to a coordinate so that `overlaps` vectorises.
template <class T>
struct Survivors {
  T *left, *top, *right, *bottom, *area;
  int64_t count;

  // NaN passes through, so a box with a NaN in it overlaps nothing.
  static T extent(T low, T high) { return high - low < 0 ? 0 : high - low; }
  static T area_of(const T* box) { return extent(box[0], box[2]) * extent(box[1], box[3]); }

  void add(const T* box) {
    left[count] = box[0], top[count] = box[1], right[count] = box[2], bottom[count] = box[3];
    area[count++] = area_of(box);
  }

  __attribute__((always_inline)) bool overlaps(const T* box, T threshold) const {
    const T x0 = box[0], y0 = box[1], x1 = box[2], y1 = box[3], own = area_of(box);
    for (int64_t start = 0; start < count; start += kBoxesPerCheck) {
      int hits = 0;
      for (int64_t i = start, end = std::min(count, start + kBoxesPerCheck); i < end; ++i) {
        const T a0 = left[i], b0 = top[i], a1 = right[i], b1 = bottom[i];
        const T shared = extent(a0 > x0 ? a0 : x0, a1 < x1 ? a1 : x1) * extent(b0 > y0 ? b0 : y0, b1 < y1 ? b1 : y1);
        hits += shared / (area[i] + own - shared) > threshold;
      }
      if (hits) return true;
    }
    return false;
  }
};

HYBRID_WIDEST_VECTORS bool overlaps(const Survivors<float>& survivors, const float* box, float threshold) {
  return survivors.overlaps(box, threshold);
}

HYBRID_WIDEST_VECTORS bool overlaps(const Survivors<double>& survivors, const double* box, double threshold) {
  return survivors.overlaps(box, threshold);
}

template <class T>
void suppress(const T* boxes, const uint32_t* classes, const uint8_t* valid, uint8_t* kept, uint64_t* scratch,
              int64_t count, T threshold) {
  // Classes do not interact, so boxes are visited by class and then by rank.
  uint64_t* const queue = scratch;
  int64_t queued = 0;
  for (int64_t rank = 0; rank < count; ++rank) {
    if (valid[rank]) queue[queued++] = uint64_t{classes[rank]} << 32 | rank;
    kept[rank] = 0;
  }
  if (!std::is_sorted(queue, queue + queued)) std::sort(queue, queue + queued);

  constexpr int64_t kLine = 64 / sizeof(T);
  const int64_t pitch = (count + kLine - 1) / kLine * kLine;
  T* const columns = reinterpret_cast<T*>(scratch + (count + 7) / 8 * 8);
  Survivors<T> survivors{columns, columns + pitch, columns + 2 * pitch, columns + 3 * pitch, columns + 4 * pitch, 0};
  for (int64_t index = 0; index < queued; ++index) {
    if (index && queue[index] >> 32 != queue[index - 1] >> 32) survivors.count = 0;
    const int64_t rank = queue[index] & UINT32_MAX;
    if (overlaps(survivors, boxes + 4 * rank, threshold)) continue;
    survivors.add(boxes + 4 * rank);
    kept[rank] = 1;
  }
}

bool suppress_fits_a_worker(int64_t count) { return count <= (kMaxScratchBytes / 8 - 64) / 6; }

bool candidates_fit_a_worker(int64_t count) {
  return count < kMaxScratchBytes && candidates_for(count) * kCandidateBytes <= kMaxScratchBytes;
}

template <class T>
void run_row(const RoutineCall& call, void* const* operands, int64_t row, void* scratch) {
  const int64_t length = call.length(), start = row * length;
  const T* data = static_cast<const T*>(operands[0]);
  if (call.routine == Routine::kArgSort) {
    argsort(data + start, static_cast<int64_t*>(operands[1]) + start, length, call.parameters[3] != 0);
  } else if (call.routine == Routine::kFirstInOrder) {
    const int64_t count = call.count();
    int64_t* const order = static_cast<int64_t*>(operands[1]) + row * count;
    if (count) first_in_order(data + start, order, length, call.parameters[3] != 0, count, scratch);
  } else if (call.routine == Routine::kCumulativeSum) {
    cumulative_sums<1>(data + start, static_cast<T*>(operands[1]) + start, length);
  } else if constexpr (std::is_floating_point_v<T>) {
    double threshold;
    std::memcpy(&threshold, &call.parameters[3], sizeof threshold);
    suppress(data + 4 * start, static_cast<const uint32_t*>(operands[1]) + start,
             static_cast<const uint8_t*>(operands[2]) + start, static_cast<uint8_t*>(operands[3]) + start,
             static_cast<uint64_t*>(scratch), length, static_cast<T>(threshold));
  }
}

template <class T>
void run_rows(const RoutineCall& call, void* const* operands, int64_t row, int64_t end, void* scratch) {
  for (; call.routine == Routine::kCumulativeSum && row + 2 <= end; row += 2) {
    const int64_t start = row * call.length();
    cumulative_sums<2>(static_cast<const T*>(operands[0]) + start, static_cast<T*>(operands[1]) + start, call.length());
  }
  for (; row < end; ++row) run_row<T>(call, operands, row, scratch);
}

}  // namespace

int64_t RoutineCall::threads() const {
  if (routine == Routine::kSuppress && !suppress_fits_a_worker(length())) return 1;
  if (routine == Routine::kFirstInOrder) {
    if (!candidates_fit_a_worker(count())) return 1;
    const int64_t worth = rows() * length() / kScannedElementsPerThread + rows() * count() / kSortElementsPerThread;
    return std::max<int64_t>(std::min(rows(), worth), 1);
  }
  constexpr int64_t kPerThread[] = {kSortElementsPerThread, kSumElementsPerThread, kBoxesPerThread};
  return std::max<int64_t>(std::min(rows(), rows() * length() / kPerThread[static_cast<int>(routine)]), 1);
}

void* RoutineCall::scratch_for_caller(void* const* operands) const {
  return routine == Routine::kSuppress ? operands[4] : routine == Routine::kFirstInOrder ? operands[2] : nullptr;
}

void RoutineCall::run(void* const* operands, int64_t begin, int64_t end, void* scratch) const {
  if (length() == 0) return;
  switch (static_cast<Element>(parameters[0])) {
    case Element::kFloat32: return run_rows<float>(*this, operands, begin, end, scratch);
    case Element::kFloat64: return run_rows<double>(*this, operands, begin, end, scratch);
    case Element::kInt64: return run_rows<int64_t>(*this, operands, begin, end, scratch);
  }
}

}  // namespace hybrid::runtime
