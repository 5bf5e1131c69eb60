#include "sorting.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "widest_vectors.h"

namespace hybrid::runtime {
namespace {

constexpr int64_t kRadixSortLength = 96;
// Elements that are compared with the bound at once. The candidates have room for that many more than they need.
constexpr int64_t kRun = 64;
// Up to so many, putting each candidate in its place beats partitioning them.
constexpr int64_t kFewPlaces = 8;

template <class T>
using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

// An unsigned number that sorts as `value` should. It has no branch, so that loops over it vectorise.
template <class T>
__attribute__((always_inline)) inline Key<T> sort_key(T value, bool descending) {
  constexpr int kSignBit = 8 * sizeof(T) - 1;
  constexpr Key<T> kSign = Key<T>{1} << kSignBit;
  const Key<T> flip = Key<T>{0} - descending;
  Key<T> bits;
  std::memcpy(&bits, &value, sizeof bits);
  if constexpr (std::is_floating_point_v<T>) {
    const Key<T> negative = Key<T>{0} - (bits >> kSignBit), nan = Key<T>{0} - (value != value);
    return (((bits ^ (negative | kSign)) - negative) ^ flip) | nan;
  } else {
    return bits ^ kSign ^ flip;
  }
}

// Sorts 32-bit positions a byte of the key at a time, to and fro between the two halves of `order`.
template <class T>
void radix_argsort(const T* data, int64_t* order, int64_t length, bool descending) {
  typedef uint32_t __attribute__((may_alias)) Position;
  uint32_t starts[sizeof(T)][256] = {};
  Position *from = reinterpret_cast<Position*>(order), *to = from + length;
  for (int64_t index = 0; index < length; ++index) {
    from[index] = static_cast<uint32_t>(index);
    const auto key = sort_key(data[index], descending);
    for (size_t byte = 0; byte < sizeof(T); ++byte) ++starts[byte][key >> 8 * byte & 255];
  }
  for (size_t byte = 0; byte < sizeof(T); ++byte) {
    std::exclusive_scan(starts[byte], starts[byte] + 256, starts[byte], uint32_t{0});
    for (int64_t index = 0; index < length; ++index) {
      to[starts[byte][sort_key(data[from[index]], descending) >> 8 * byte & 255]++] = from[index];
    }
    std::swap(from, to);
  }
  // An even number of passes ends in the first half, which widens in place from the back.
  for (int64_t index = length - 1; index >= 0; --index) order[index] = from[index];
}

// A key that at least `count` elements reach, and as a rule few more, also where the data is sorted.
// The row is folded into columns, and the bound is taken from the best of each.
template <class T>
HYBRID_WIDEST_VECTORS Key<T> first_bound(const T* data, int64_t length, bool descending, int64_t count, void* scratch) {
  const int64_t columns = (2 * count + kRun - 1) / kRun * kRun;
  if (length < 2 * columns) return ~Key<T>{0};
  Key<T>* __restrict const best = static_cast<Key<T>*>(scratch);
  std::fill_n(best, columns, ~Key<T>{0});
  for (int64_t start = 0; start < length; start += columns) {
    for (int64_t column = 0, end = std::min(columns, length - start); column < end; ++column) {
      best[column] = std::min(Key<T>{best[column]}, sort_key(data[start + column], descending));
    }
  }
  std::nth_element(best, best + count - 1, best + columns);
  return best[count - 1];
}

// The start of the next run that has a key within `bound`, or of the last run, which may be short.
template <class T>
HYBRID_WIDEST_VECTORS int64_t next_run(const T* data, int64_t start, int64_t length, bool descending, Key<T> bound) {
  for (; start + kRun < length; start += kRun) {
    Key<T> best = ~Key<T>{0};
    for (int64_t index = 0; index < kRun; ++index) best = std::min(best, sort_key(data[start + index], descending));
    if (best <= bound) break;
  }
  return start;
}

// Leaves the least `count` of `size` distinct numbers at the front, in order.
template <class Candidate>
void sort_front(Candidate* candidates, int64_t count, int64_t size) {
  if (count > kFewPlaces) {
    std::nth_element(candidates, candidates + count - 1, candidates + size);
    return std::sort(candidates, candidates + count - 1);
  }
  for (int64_t index = 1; index < size; ++index) {
    Candidate carried = candidates[index];
    for (int64_t place = 0, end = std::min(index, count); place < end; ++place) {
      const Candidate held = candidates[place];
      candidates[place] = held < carried ? held : carried;
      carried = held < carried ? carried : held;
    }
    candidates[index] = carried;
  }
}

// A candidate is a key above a position, so that one comparison also settles ties.
template <class Candidate, class T>
void select_first(const T* data, int64_t* order, int64_t length, bool descending, int64_t count, void* scratch) {
  constexpr int kPositionBits = 4 * sizeof(Candidate);
  Key<T> bound = first_bound(data, length, descending, count, scratch);
  Candidate* const candidates = static_cast<Candidate*>(scratch);
  int64_t size = 0;
  for (int64_t start = 0; start < length; start += kRun) {
    start = next_run(data, start, length, descending, bound);
    for (int64_t index = start, end = std::min(length, start + kRun); index < end; ++index) {
      const Key<T> key = sort_key(data[index], descending);
      candidates[size] = Candidate{key} << kPositionBits | index;
      size += key <= bound;
    }
    if (size + kRun <= candidates_for(count)) continue;
    // Dropping half of them at a time keeps the work linear, whatever the data. A later element loses a tie.
    std::nth_element(candidates, candidates + count - 1, candidates + size);
    size = count;
    const auto last_key = static_cast<Key<T>>(candidates[count - 1] >> kPositionBits);
    if (last_key == 0) break;
    bound = last_key - 1;
  }
  sort_front(candidates, count, size);
  for (int64_t place = 0; place < count; ++place) {
    order[place] = static_cast<int64_t>(candidates[place] << kPositionBits >> kPositionBits);
  }
}

}  // namespace

template <class T>
void argsort(const T* data, int64_t* order, int64_t length, bool descending) {
  if (length >= kRadixSortLength && length <= UINT32_MAX) return radix_argsort(data, order, length, descending);
  std::iota(order, order + length, 0);
  std::sort(order, order + length, [&](int64_t a, int64_t b) {
    return std::pair(sort_key(data[a], descending), a) < std::pair(sort_key(data[b], descending), b);
  });
}

template <class T>
void first_in_order(const T* data, int64_t* order, int64_t length, bool descending, int64_t count, void* scratch) {
  if constexpr (sizeof(T) == 4) {
    if (length <= UINT32_MAX) return select_first<uint64_t>(data, order, length, descending, count, scratch);
  }
  select_first<__uint128_t>(data, order, length, descending, count, scratch);
}

template void argsort(const float*, int64_t*, int64_t, bool);
template void argsort(const double*, int64_t*, int64_t, bool);
template void argsort(const int64_t*, int64_t*, int64_t, bool);
template void first_in_order(const float*, int64_t*, int64_t, bool, int64_t, void*);
template void first_in_order(const double*, int64_t*, int64_t, bool, int64_t, void*);
template void first_in_order(const int64_t*, int64_t*, int64_t, bool, int64_t, void*);

}  // namespace hybrid::runtime
