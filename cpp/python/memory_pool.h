#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

namespace hybrid::runtime {

// Keeps freed buffers for reuse, so that they are warm in the cache and not page-faulted again.
// It has no lock: callers hold the GIL, which also makes it safe across a fork.
class MemoryPool {
 public:
  struct Block {
    void* data;  // aligned to 64 bytes
    size_t bytes;
    size_t size_class;
    uint64_t freed_at;
  };

  MemoryPool();

  // Throws std::bad_alloc.
  Block* take(size_t bytes);
  void give_back(Block* block) noexcept;

  size_t idle_bytes() const { return idle_bytes_; }

 private:
  // Frees the blocks that have been idle longest until at most `bytes` are left.
  void shrink_to(size_t bytes) noexcept;

  std::vector<std::deque<Block*>> idle_;  // by size class, the most recently freed last
  size_t limit_, idle_bytes_ = 0, live_bytes_ = 0, peak_bytes_ = 0;
  uint64_t clock_ = 0;
};

}  // namespace hybrid::runtime
