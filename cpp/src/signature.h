// One compiled plan of a model, and the arrays that fill its slots.
#pragma once

#include <hybrid/c_api.h>

#include <array>
#include <string>
#include <vector>

#include "plan.h"

namespace hybrid::runtime {

constexpr int64_t kNoSlot = -1;
// Of one array or arena.
constexpr int64_t kMaxBytes = int64_t{1} << 46;

struct DTypeInfo {
  const char* name;
  int64_t bytes;
};
// By hybrid_dtype.
inline constexpr DTypeInfo kDTypes[] = {{"float32", 4}, {"float64", 8}, {"float16", 2}, {"uint8", 1},
                                        {"int32", 4},   {"int8", 1},    {"int64", 8},   {"bool", 1},
                                        {"int16", 2},   {"uint16", 2},  {"uint32", 4},  {"uint64", 8}};

inline constexpr hybrid_side kSides[] = {HYBRID_INPUT, HYBRID_OUTPUT, HYBRID_STATE};
template <class Item>
using BySide = std::array<std::vector<Item>, std::size(kSides)>;

struct Axis {
  Amount extent;
  std::string name;  // of one that varies: a size's name, or a formula in those
};

struct TensorSpec {
  std::string name;
  hybrid_dtype dtype;
  std::vector<Axis> axes;
  int64_t slot;  // kNoSlot for an input that nothing reads
};

// Where one of a plan's sizes is read from.
struct SizeSource {
  int64_t input, axis;
  int64_t example;  // what the code was tuned for, and what holds until shapes are given
};

struct Signature {
  BySide<TensorSpec> tensors;
  Amount arena_bytes;
  int64_t key_slot;                                 // of the random key, or kNoSlot
  int64_t draws;                                    // how far one run moves the key's counter
  std::vector<std::pair<int64_t, int64_t>> blocks;  // slot and block number
  std::vector<int64_t> kernels;                     // the file's number for each of the plan's kernels
  std::vector<int64_t> plan_words;
  Plan plan;
  std::vector<SizeSource> sizes;  // none for fixed shapes
  int64_t committed_steps;        // the last ones, from the first write to the state, which must not be interrupted
};

}  // namespace hybrid::runtime
