#include "numbering.h"

namespace hybrid::runtime {

size_t Numbering::number_of(Selection selection) {
  if (selection.values == descriptor_.examples[selection.signature].values) return selection.signature;
  selection.values.resize(descriptor_.signatures[selection.signature].sizes.size());
  selection.values.shrink_to_fit();
  std::pair key{selection.signature, selection.values};

  const std::lock_guard lock(mutex_);
  if (const auto known = numbers_.find(key); known != numbers_.end()) return known->second;
  selections_.push_back(std::move(selection));
  return numbers_[std::move(key)] = descriptor_.examples.size() + selections_.size() - 1;
}

const Selection& Numbering::at(size_t number) const {
  const size_t count = descriptor_.examples.size();
  if (number < count) return descriptor_.examples[number];
  const std::lock_guard lock(mutex_);
  if (number - count < selections_.size()) return selections_[number - count];
  throw std::invalid_argument("there is no signature " + std::to_string(number) + "; the model has " + std::to_string(count));
}

}  // namespace hybrid::runtime
