#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace hybrid::runtime {

// Does the tasks [begin, end). It must not throw. `scratch` is memory that no other thread uses meanwhile.
using Kernel = void (*)(void* const* operands, int64_t begin, int64_t end, void* scratch);

constexpr size_t kPadding = 128;  // two cache lines, since CPUs prefetch them in pairs

// A contiguous range of one step's tasks.
struct Job {
  Kernel kernel;
  void* const* operands;
  int64_t begin, tasks;

  // The `index`-th of `parts` nearly equal pieces.
  Job part(int64_t index, int64_t parts) const;
  void run(void* scratch) const { kernel(operands, begin, begin + tasks, scratch); }
};

// One thread's part of a step. Handing it over, claiming it and reporting it done all happen in this one cache line,
// so no line is written by every thread.
class alignas(kPadding) Share {
 public:
  // Tells a step from the next one, and from those of other callers.
  using Ticket = uint32_t;

  enum class End { kFront, kBack };  // where the owner takes tasks, and where thieves do

  // The last job must be finished. Thieves go on from here to `next`, so a step's shares form a ring.
  void publish(const Job& job, Ticket ticket, Share& next);

  // Runs half of what is left of that step until nothing is, and returns whether it ran anything.
  bool drain(Ticket ticket, End end, void* scratch);

  bool has_work() const { return !unclaimed_.load().empty(); }
  bool finished() const { return unfinished_.load(std::memory_order_acquire) == 0; }
  Ticket ticket() const { return unclaimed_.load(std::memory_order_acquire).ticket; }
  Share& next() const { return *next_.load(std::memory_order_acquire); }

 private:
  struct alignas(8) Units {
    Ticket ticket;
    uint16_t front, back;

    bool empty() const { return front == back; }
  };

  int64_t start_of(int64_t unit) const;

  std::atomic<Units> unclaimed_{Units{0, 0, 0}};
  std::atomic<int> unfinished_{0};  // in units
  std::atomic<Share*> next_{this};
  Job job_{};  // only read after a claim, which keeps the step from ending
};

}  // namespace hybrid::runtime
