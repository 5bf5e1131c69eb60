#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace hybrid::runtime {

// Does the tasks [begin, end). It must not throw. `scratch` is memory that no other thread uses meanwhile.
using Kernel = void (*)(void* const* operands, int64_t begin, int64_t end, void* scratch);

constexpr size_t kPadding = 128;  // two cache lines, since CPUs prefetch them in pairs

// Cuts [0, total) into nearly equal pieces. It divides in 64 bits only once, since that is slow on some CPUs.
class Split {
 public:
  Split(int64_t total, uint32_t parts) : whole_(total / parts), spare_(total % parts), parts_(parts) {}

  int64_t start_of(uint32_t part) const { return whole_ * part + (spare_ * part + parts_ - 1) / parts_; }

 private:
  int64_t whole_;
  uint32_t spare_, parts_;
};

// A contiguous range of one step's tasks.
struct Job {
  Kernel kernel;
  void* const* operands;
  int64_t begin, tasks;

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
  // `worth` is the number of threads that this much work could keep busy.
  void publish(const Job& job, int64_t worth, Ticket ticket, Share& next) {
    const int units = std::min(job.tasks, std::clamp(2 * worth, kFewestUnits, kMostUnits));
    job_ = job;
    units_ = units;
    next_.store(&next, std::memory_order_release);
    unreported_.store(units, std::memory_order_relaxed);
    unclaimed_.store(Units(ticket, 0, units), std::memory_order_release);
  }

  // Runs half of what is left of that step until nothing is, and returns how many units that made.
  int drain(Ticket ticket, End end, void* scratch);

  // Workers report the units that they ran. The caller remembers its own, which spares it a write to a shared line.
  void report(int units) { unreported_.fetch_sub(units, std::memory_order_release); }
  bool finished(int units_of_caller) const { return unreported_.load(std::memory_order_acquire) == units_of_caller; }

  bool has_work() const { return !unclaimed_.load().empty(); }
  Ticket ticket() const { return unclaimed_.load(std::memory_order_acquire).ticket(); }
  Share& next() const { return *next_.load(std::memory_order_acquire); }

 private:
  // Each claim halves what is left, so a share is claimed five to eight times, by all threads together. A step ends with
  // a wait of up to one unit, so a long share has more of them.
  static constexpr int64_t kFewestUnits = 16, kMostUnits = 128;

  // A range of a step's units. As a struct of three fields it would go through memory, and stall every claim.
  class Units {
   public:
    Units(Ticket ticket, int front, int back) : bits_(uint64_t{ticket} << 32 | front << 8 | back) {}

    Ticket ticket() const { return bits_ >> 32; }
    int front() const { return bits_ >> 8 & 255; }
    int back() const { return bits_ & 255; }
    bool empty() const { return front() == back(); }

   private:
    uint64_t bits_;
  };

  int64_t start_of(int unit) const;

  std::atomic<Units> unclaimed_{Units(0, 0, 0)};
  std::atomic<int> unreported_{0};  // in units
  int units_ = 0;                   // read as `job_` is
  std::atomic<Share*> next_{this};
  Job job_{};  // only read after a claim, which keeps the step from ending
};

}  // namespace hybrid::runtime
