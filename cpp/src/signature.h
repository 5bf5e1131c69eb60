// The compiled plans of a model, and the arrays that fill their slots.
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

struct alignas(kAlignment) RandomKey {
  uint64_t seed, counter;
};

// A plan with its arrays.
struct Program {
  BySide<TensorSpec> tensors;
  Amount arena_bytes;
  int64_t key_slot;                                 // of the random key, or kNoSlot
  int64_t draws;                                    // how far one run moves the key's counter
  std::vector<std::pair<int64_t, int64_t>> blocks;  // slot and block number
  std::vector<int64_t> kernels;                     // the file's number for each of the plan's kernels
  std::vector<int64_t> plan_words;
  Plan plan;
};

// What a node must know of an array's elements before the shapes after it are known.
struct Question {
  struct Element {
    bool is_size;             // of the later stages
    int64_t lowest, highest;  // of its bytes, when zeros fill them up to a word
  };

  std::string node;
  std::string expected;  // the elements, in words
  std::vector<Element> elements;
};

// Its inputs are the signature's, and then those that it `reads`. Its first outputs answer its `questions`.
// If its plan has sizes, they are the signature's and then all that earlier stages found.
struct Stage : Program {
  std::vector<std::pair<int64_t, int64_t>> reads;  // an earlier stage, and one of its outputs
  std::vector<Question> questions;
};

struct Signature : Program {
  std::vector<SizeSource> sizes;  // none for fixed shapes
  int64_t committed_steps;        // the last ones, from the first write to the state, which must not be interrupted
  // Where shapes depend on data, these do all the work. The signature's own plan then only checks the inputs' sizes.
  std::vector<Stage> stages;

  // The tensors as callers know them.
  const std::vector<TensorSpec>& specs(hybrid_side side) const {
    return side == HYBRID_OUTPUT && !stages.empty() ? stages.back().tensors[side] : tensors.at(side);
  }
};

}  // namespace hybrid::runtime
