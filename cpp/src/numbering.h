#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "descriptor.h"

namespace hybrid::runtime {

// The numbers by which the C ABI names selections. Those of a model's signatures stand for their examples, and a set
// of other sizes gets the next number when it is first asked for. Any thread may use it.
class Numbering {
 public:
  explicit Numbering(const Descriptor& descriptor) : descriptor_(descriptor) {}

  size_t number_of(Selection selection);
  // It lasts as long as this object. Past the examples, its values are only the sizes, since a plan has thousands.
  const Selection& at(size_t number) const;

 private:
  const Descriptor& descriptor_;
  mutable std::mutex mutex_;
  std::deque<Selection> selections_;
  std::map<std::pair<size_t, std::vector<int64_t>>, size_t> numbers_;  // by signature and sizes
};

}  // namespace hybrid::runtime
