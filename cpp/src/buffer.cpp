#include "buffer.h"

#include <sys/mman.h>

#include "plan.h"

namespace hybrid::runtime {

Buffer::Buffer(size_t bytes) : bytes_((bytes + kAlignment - 1) / kAlignment * kAlignment) {
  const size_t alignment = bytes_ < kHugePage ? kAlignment : kHugePage;
  memory_.reset(std::calloc(bytes_ + alignment, 1));
  if (!memory_) throw std::bad_alloc();
  data_ = static_cast<char*>(memory_.get()) + -reinterpret_cast<uintptr_t>(memory_.get()) % alignment;
  if (alignment == kHugePage) madvise(data_, bytes_, MADV_HUGEPAGE);
}

}  // namespace hybrid::runtime
