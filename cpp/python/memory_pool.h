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
  // For a run's arena. Those of all sizes share blocks, so that each new input shape does not leave one idle.
  Block* take_arena(size_t bytes);
  void give_back(Block* block) noexcept;

  size_t idle_bytes() const { return idle_bytes_; }

 private:
  // How much may stay idle once `fresh_bytes` more are lent.
  size_t idle_budget(size_t fresh_bytes) const;
  // The size class that should serve in place of one that has no idle block, or else that one.
  size_t stand_in(size_t bytes, size_t size_class) const;
  Block* allocate_block(size_t bytes, size_t size_class);
  Block* lend(Block* block);
  // Frees the blocks that have been idle longest until at most `bytes` are left.
  void shrink_to(size_t bytes) noexcept;

  std::vector<std::deque<Block*>> idle_;  // by size class and then the arenas, the most recently freed last
  size_t limit_, idle_bytes_ = 0, live_bytes_ = 0, peak_bytes_ = 0;
  uint64_t clock_ = 0;
};

}  // namespace hybrid::runtime
