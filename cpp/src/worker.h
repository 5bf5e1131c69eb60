#pragma once

#include <pthread.h>
#include <semaphore.h>

#include <atomic>
#include <cstdint>

#include "share.h"

namespace hybrid::runtime {

constexpr int kMaxThreads = 1024;

// What each worker has. A caller brings its own, since its stack may be small.
constexpr int64_t kMaxScratchBytes = 512 << 10;

// A thread that watches one share, and sleeps when that stays empty. One caller at a time gives it work.
class Worker {
 public:
  explicit Worker(int number);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // False if the system refuses the thread.
  bool start();
  void stop();

  Share& share() { return share_; }

  // A thief may look at a share after its step, when the caller's stack is gone. So a caller borrows its own share,
  // and its tickets, from its first worker.
  Share& share_for_caller() { return share_for_caller_; }
  Share::Ticket new_ticket() { return last_ticket_ += kMaxThreads; }

  // Whoever gets true must see to it that the worker is woken: by `wake`, or by another's `wake_too`.
  bool claim_if_asleep() { return asleep_.load() && asleep_.exchange(false); }
  // Between a claim of both and `wake`: this worker, once awake, is to wake `other`.
  void wake_too(Worker& other);
  void wake() { sem_post(&alarm_); }

  // How many shares it has looked at in order to steal.
  uint64_t visits() const { return visits_.load(std::memory_order_relaxed); }

 private:
  void serve();
  void wait_for_work();
  void sleep();
  void steal(Share::Ticket ticket, void* scratch);

  Share share_, share_for_caller_;

  // Written only around a sleep, so that both the caller and the worker keep these in cache.
  alignas(kPadding) std::atomic<bool> asleep_{false};
  std::atomic<bool> stopping_{false};
  sem_t alarm_;
  Worker *first_to_wake_ = nullptr, *next_to_wake_ = nullptr;
  pthread_t thread_{};

  alignas(kPadding) Share::Ticket last_ticket_;
  alignas(kPadding) std::atomic<uint64_t> visits_{0};
};

}  // namespace hybrid::runtime
