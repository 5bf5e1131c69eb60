// From the shapes of a model's inputs to a signature, and to all that follows from its sizes.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "signature.h"

namespace hybrid::runtime {

using Shape = std::vector<int64_t>;
// By input: its shape, or null if the caller has left it open.
using GivenShapes = std::vector<const Shape*>;

// A signature at particular sizes.
struct Selection {
  struct Tensor {
    Shape shape;
    int64_t bytes;
  };

  size_t signature;
  std::vector<int64_t> values;  // the plan's, which start with the sizes
  BySide<Tensor> tensors;
  int64_t arena_bytes;
};

// These throw Failure for what the model cannot take.
// Fills in all that follows from the sizes at the start of its values. A second time, it allocates nothing.
void complete(Selection& selection, const Program& program);
Selection select_sizes(const std::vector<Signature>& signatures, size_t number, const std::vector<int64_t>& sizes);
// For shapes that `may_fit` that signature.
Selection select_shapes(const std::vector<Signature>& signatures, size_t number, const GivenShapes& shapes);
// The first signature of fixed shapes that fits, or else the first whose sizes vary.
Selection select_shapes(const std::vector<Signature>& signatures, const GivenShapes& shapes);

std::string spell(const Shape& shape);

// Whether the ranks and the fixed extents agree.
bool may_fit(const Signature& signature, const GivenShapes& shapes);

}  // namespace hybrid::runtime
