// The stable order of one row of float, double or int64_t. Both zeros tie, and NaN is last in either direction.
#pragma once

#include <cstdint>

namespace hybrid::runtime {

template <class T>
void argsort(const T* data, int64_t* order, int64_t length, bool descending);

// The first `count` positions of that order, for `0 < count <= length`, without sorting the others.
template <class T>
void first_in_order(const T* data, int64_t* order, int64_t length, bool descending, int64_t count, void* scratch);

// How many candidates `first_in_order` keeps in its scratch, and the most bytes that one takes.
constexpr int64_t candidates_for(int64_t count) { return 2 * count + 128; }
constexpr int64_t kCandidateBytes = 16;

}  // namespace hybrid::runtime
