#pragma once

#include <atomic>

#include "crew.h"

namespace hybrid::runtime {

// HYBRID_NUM_THREADS, else OMP_NUM_THREADS, else the CPUs that this process may use.
int default_thread_count();

// Returns `threads`, or throws std::invalid_argument.
int checked_thread_count(int threads);

// Workers for any number of callers, each through a Team. They start on first use, and again after a fork.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) { resize(threads); }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // How many threads may compute at once, callers included. When it shrinks, the spare workers sleep.
  int size() const { return size_.load(std::memory_order_relaxed); }
  void resize(int threads) { size_.store(checked_thread_count(threads)); }

  // Resizes, but starts the workers first, so that no Team has to allocate.
  void start(int threads);

  Crew& crew();

 private:
  std::atomic<int> size_{1};
  std::atomic<Crew*> crew_{nullptr};
};

}  // namespace hybrid::runtime
