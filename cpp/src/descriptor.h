// What a compiled model says about itself. hybrid/deploy/_descriptor.py writes it, and docs/deploy.md lists its words.
#pragma once

#include <hybrid/c_api.h>

#include <array>
#include <string>
#include <vector>

#include "plan.h"
#include "words.h"

namespace hybrid::runtime {

constexpr int64_t kNoSlot = -1;

struct DTypeInfo {
  const char* name;
  int64_t bytes;
};
// By hybrid_dtype.
inline constexpr DTypeInfo kDTypes[] = {{"float32", 4}, {"float64", 8}, {"float16", 2}, {"uint8", 1},
                                        {"int32", 4},   {"int8", 1},    {"int64", 8},   {"bool", 1}};

struct TensorSpec {
  std::string name;
  hybrid_dtype dtype;
  std::vector<int64_t> shape;
  int64_t bytes;
  int64_t slot;  // kNoSlot for an input that nothing reads
};

struct Signature {
  std::array<std::vector<TensorSpec>, 2> tensors;  // by hybrid_side
  int64_t arena_bytes;
  int64_t key_slot;                                 // of the random key, or kNoSlot
  int64_t draws;                                    // how far one run moves the key's counter
  std::vector<std::pair<int64_t, int64_t>> blocks;  // slot and block number
  std::vector<int64_t> kernels;                     // the file's number for each of the plan's kernels
  std::vector<int64_t> plan_words;
  Plan plan;
};

struct Descriptor {
  std::string target;
  std::vector<std::string> features;
  int64_t kernel_count;
  std::vector<int64_t> block_bytes;  // the sizes of the read-only blocks: packed weights and constants
  std::vector<Signature> signatures;
};

// Throws std::invalid_argument.
Descriptor read_descriptor(Words words);

}  // namespace hybrid::runtime
