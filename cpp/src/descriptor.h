// What a compiled model says about itself. hybrid/deploy/_descriptor.py writes it, and docs/deploy.md lists its words.
#pragma once

#include <string>
#include <vector>

#include "selection.h"
#include "signature.h"
#include "words.h"

namespace hybrid::runtime {

struct Descriptor {
  std::string target;
  std::vector<std::string> features;
  int64_t kernel_count;
  std::vector<int64_t> block_bytes;  // the sizes of the read-only blocks: packed weights and constants
  std::vector<Signature> signatures;
  std::vector<Selection> examples;  // each signature at the sizes of its example
};

// Throws std::invalid_argument.
Descriptor read_descriptor(Words words, int64_t format);

// From the note that a model with narrow products has. No words mean none. Throws std::invalid_argument.
std::vector<std::string> read_precisions(Words words);

}  // namespace hybrid::runtime
