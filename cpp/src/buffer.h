#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <memory>

namespace hybrid::runtime {

// Zeroed memory, aligned to 64 bytes, and to a huge page if it fills one.
class Buffer {
 public:
  Buffer() = default;
  // Throws std::bad_alloc.
  explicit Buffer(size_t bytes);

  // A new one with room for `bytes`. Doubling makes growth rare, and keeps all the outgrown ones smaller than the last.
  Buffer successor(size_t bytes) const { return Buffer(std::max(bytes, 2 * bytes_)); }

  void* data() const { return data_; }
  size_t bytes() const { return bytes_; }

 private:
  std::unique_ptr<void, void (*)(void*)> memory_{nullptr, std::free};
  void* data_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace hybrid::runtime
