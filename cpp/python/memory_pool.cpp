#include "memory_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

#include "plan.h"

namespace hybrid::runtime {
namespace {

constexpr size_t kLargestBlock = size_t{1} << 46;
constexpr size_t kMostIdleBytes = size_t{2} << 30;
constexpr size_t kSlackBytes = 64 << 20;
// An arena that is so many times too large is left idle, so that it can be freed in time.
constexpr size_t kMostOversize = 32;
// An array may be kept for long, so it gets less to spare.
constexpr size_t kMostArrayOversize = 8;

struct SizeClass {
  size_t index, bytes;
};

// Multiples of 64 bytes up to 1 KB, then eight sizes to each doubling.
SizeClass classify(size_t bytes) {
  const size_t last_line = (std::max<size_t>(bytes, 1) - 1) / kAlignment;
  const size_t shift = 60 - __builtin_clzll(last_line | 8), step = last_line >> shift;
  return {8 * shift + step, ((step + 1) << shift) * kAlignment};
}

void* allocate(size_t bytes) {
  if (bytes < kHugePage) return std::aligned_alloc(kAlignment, bytes);
  void* mapping = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const size_t lead = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  char* data = static_cast<char*>(mapping) + lead;
  if (lead) munmap(mapping, lead);
  munmap(data + bytes, kHugePage - lead);
  madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

void destroy(MemoryPool::Block* block) {
  if (block->bytes < kHugePage) {
    std::free(block->data);
  } else {
    munmap(block->data, block->bytes);
  }
  delete block;
}

}  // namespace

MemoryPool::MemoryPool()
    : idle_(classify(kLargestBlock).index + 2),
      limit_(std::min<size_t>(kMostIdleBytes, sysconf(_SC_PHYS_PAGES) / 8 * sysconf(_SC_PAGESIZE))) {}

MemoryPool::Block* MemoryPool::take(size_t bytes) {
  if (bytes > kLargestBlock) throw std::bad_alloc();
  const SizeClass size = classify(bytes);
  const size_t size_class = idle_[size.index].empty() ? stand_in(size.bytes, size.index) : size.index;
  auto& idle = idle_[size_class];
  if (idle.empty()) return lend(allocate_block(size.bytes, size.index));
  Block* block = idle.back();
  idle.pop_back();
  idle_bytes_ -= block->bytes;
  return lend(block);
}

MemoryPool::Block* MemoryPool::take_arena(size_t bytes) {
  if (bytes < kHugePage || bytes > kLargestBlock) return take(bytes);
  auto& idle = idle_.back();
  const auto fits = [&](const Block* block) { return block->bytes >= bytes && block->bytes / kMostOversize <= bytes; };
  if (const auto found = std::find_if(idle.rbegin(), idle.rend(), fits); found != idle.rend()) {
    Block* block = *found;
    idle.erase(std::next(found).base());
    idle_bytes_ -= block->bytes;
    return lend(block);
  }
  // The new block takes over from a smaller one.
  const auto outgrown = [&](const Block* block) { return block->bytes < bytes && block->bytes >= bytes / kMostOversize; };
  if (const auto found = std::find_if(idle.begin(), idle.end(), outgrown); found != idle.end()) {
    idle_bytes_ -= (*found)->bytes;
    destroy(*found);
    idle.erase(found);
  }
  return lend(allocate_block(classify(bytes).bytes, idle_.size() - 1));
}

// However many sizes come and go, the pool stays in proportion to what the program has needed at once.
size_t MemoryPool::idle_budget(size_t fresh_bytes) const {
  const size_t live = live_bytes_ + fresh_bytes, peak = std::max(peak_bytes_, live);
  return peak + peak / 2 + kSlackBytes - live;
}

// In a full pool a fresh block pushes others out, so arrays of ever-different sizes would each be page-faulted anew.
size_t MemoryPool::stand_in(size_t bytes, size_t size_class) const {
  if (idle_bytes_ + bytes <= std::min(idle_budget(0), limit_)) return size_class;
  const size_t last = classify(std::min(bytes * kMostArrayOversize, kLargestBlock)).index;
  for (size_t larger = size_class + 1; larger <= last; ++larger) {
    if (!idle_[larger].empty()) return larger;
  }
  return size_class;
}

MemoryPool::Block* MemoryPool::allocate_block(size_t bytes, size_t size_class) {
  shrink_to(idle_budget(bytes));
  auto fresh = std::make_unique<Block>(Block{nullptr, bytes, size_class, 0});
  if (!(fresh->data = allocate(bytes))) {
    shrink_to(0);
    if (!(fresh->data = allocate(bytes))) throw std::bad_alloc();
  }
  return fresh.release();
}

MemoryPool::Block* MemoryPool::lend(Block* block) {
  live_bytes_ += block->bytes;
  peak_bytes_ = std::max(peak_bytes_, live_bytes_);
  return block;
}

void MemoryPool::give_back(Block* block) noexcept {
  live_bytes_ -= block->bytes;
  if (block->bytes > limit_) return destroy(block);
  shrink_to(limit_ - block->bytes);
  try {
    idle_[block->size_class].push_back(block);
  } catch (const std::bad_alloc&) {
    return destroy(block);
  }
  block->freed_at = ++clock_;
  idle_bytes_ += block->bytes;
}

void MemoryPool::shrink_to(size_t bytes) noexcept {
  const auto age = [](const std::deque<Block*>& idle) { return idle.empty() ? UINT64_MAX : idle.front()->freed_at; };
  while (idle_bytes_ > bytes) {
    auto& oldest = *std::min_element(idle_.begin(), idle_.end(), [&](auto& a, auto& b) { return age(a) < age(b); });
    idle_bytes_ -= oldest.front()->bytes;
    destroy(oldest.front());
    oldest.pop_front();
  }
}

}  // namespace hybrid::runtime
