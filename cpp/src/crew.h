#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <cstdint>
#include <memory>
#include <mutex>

#include "worker.h"

namespace hybrid::runtime {

// One caller's workers. Other callers change what it is due, and it takes or returns the difference between steps.
struct Allotment {
  explicit Allotment(int workers) : wanted(workers) {}

  const int wanted;
  std::atomic<int> due{0};
  int held = 0;
  std::array<uint16_t, kMaxThreads> numbers;  // of the workers held
  Allotment* next = nullptr;
};

// The workers of one process, and which caller has which. Nothing here waits for a caller or for a step.
class Crew {
 public:
  Crew();
  ~Crew();

  // Whether a parent process made it. Then it has no threads and its mutex may be locked, so it must be abandoned.
  bool inherited() const;

  // Starts workers until there are `threads` with a caller. Nothing else allocates.
  void grow(int threads);

  // Divides `threads` anew among all the callers, each of which is itself one of them.
  void join(Allotment& allotment, int threads);
  // Brings what is held to what is due, as far as there are free workers.
  void settle(Allotment& allotment);
  void leave(Allotment& allotment);

  Worker& worker(int number) const { return *workers_[number]; }
  uint64_t visits();

 private:
  void start_workers(int count);
  void divide();
  void hold(Allotment& allotment, int count);

  const uint64_t generation_;
  std::array<std::unique_ptr<Worker>, kMaxThreads> workers_;

  alignas(kPadding) std::mutex mutex_;
  int threads_ = 1, requested_ = 0, started_ = 0, callers_ = 0;
  Allotment* allotments_ = nullptr;  // by what they want, and the newest first among equals
  std::bitset<kMaxThreads> held_;
};

}  // namespace hybrid::runtime
