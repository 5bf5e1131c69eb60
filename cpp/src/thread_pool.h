#pragma once

#include <atomic>
#include <cstdint>

namespace hybrid::runtime {

// Does the tasks [begin, end). It must not throw. `scratch` is memory that no other thread uses meanwhile.
using Kernel = void (*)(void* const* operands, int64_t begin, int64_t end, void* scratch);

// What each worker has. A caller brings its own, since its stack may be small.
constexpr int64_t kMaxScratchBytes = 512 << 10;

constexpr int kMaxThreads = 1024;

// HYBRID_NUM_THREADS, else OMP_NUM_THREADS, else the CPUs that this process may use.
int default_thread_count();

// Threads that share out a kernel's tasks, the caller among them. They start on first use, and again after a fork.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) { resize(threads); }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_.load(std::memory_order_relaxed); }
  void resize(int threads);

  // Starts the workers now, so that `run` allocates nothing.
  void start();

  // A caller that finds the pool in use does all its tasks itself.
  void run(Kernel kernel, void* const* operands, int64_t tasks, void* scratch);

  // Runs `body(begin, end)` in the same way.
  template <class Body>
  void for_ranges(int64_t tasks, Body body) {
    void* closure = &body;
    run([](void* const* operands, int64_t begin, int64_t end, void*) { (*static_cast<Body*>(*operands))(begin, end); },
        &closure, tasks, nullptr);
  }

 private:
  class Crew;

  // The crew, for this caller alone until it clears `holder_`; null if another caller has it.
  Crew* acquire();

  std::atomic<int> size_{1};
  // The holder's fork generation, or 0: a hold inherited from the parent process does not count.
  std::atomic<uint64_t> holder_{0};
  Crew* crew_ = nullptr;
};

}  // namespace hybrid::runtime
