#include "thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "usable_cpus.h"

namespace hybrid::runtime {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kStackBytes = 8 << 20;
constexpr size_t kPadding = 128;  // two cache lines, since CPUs prefetch them in pairs
constexpr int64_t kUnitsPerShare = 16;
constexpr auto kSpinTime = std::chrono::microseconds(300);
constexpr int kSpinsPerYield = 1024;

std::atomic<uint64_t> fork_generation{1};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Spins briefly. If that was not enough, the thread that we wait for may need this CPU.
template <class Condition>
bool spin_until(Condition ready) {
  for (int spin = 0; spin < kSpinsPerYield; ++spin) {
    if (ready()) return true;
    relax();
  }
  sched_yield();
  return false;
}

// Where the `part`-th of `parts` nearly equal pieces of [0, total) starts.
int64_t split(int64_t total, int64_t parts, int64_t part) {
  return total / parts * part + (total % parts * part + parts - 1) / parts;
}

}  // namespace

int default_thread_count() {
  if (const char* text = std::getenv("HYBRID_NUM_THREADS"); text && *text) {
    char* end = nullptr;
    long count = std::strtol(text, &end, 10);
    if (*end || count < 1 || count > kMaxThreads) {
      throw std::invalid_argument("HYBRID_NUM_THREADS must be a number from 1 to " + std::to_string(kMaxThreads));
    }
    return static_cast<int>(count);
  }
  // OpenMP allows a list, whose first number is for the outermost level.
  const char* text = std::getenv("OMP_NUM_THREADS");
  long count = text ? std::strtol(text, nullptr, 10) : 0;
  return count > 0 ? static_cast<int>(std::min<long>(count, kMaxThreads)) : usable_cpus();
}

// Thread t owns the t-th contiguous share of the tasks, so rows stay in one core's cache from kernel to kernel.
// Whoever runs out steals from the others' ends, so nobody waits for a worker that has taken nothing.
class ThreadPool::Crew {
 public:
  const int wanted;
  const uint64_t generation = fork_generation.load();

  explicit Crew(int threads) : wanted(threads), shares_(threads) {
    workers_.reserve(threads);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kStackBytes);
    // If the system refuses a thread, the tasks are shared among those that it gave.
    for (int index = 1; index < threads; ++index) {
      Worker& worker = workers_.emplace_back(Worker{this, index, {}});
      if (pthread_create(&worker.thread, &attributes, serve, &worker) != 0) {
        workers_.pop_back();
        break;
      }
    }
    pthread_attr_destroy(&attributes);
  }

  ~Crew() {
    stopping_.store(true);
    wake();
    for (Worker& worker : workers_) pthread_join(worker.thread, nullptr);
  }

  void run(Kernel kernel, void* const* operands, int64_t tasks, void* scratch) {
    const int64_t threads = std::min<int64_t>(tasks, workers_.size() + 1);
    for (int64_t index = threads - 1, end = tasks; index >= 0; --index) {
      Share& share = shares_[index];
      const int64_t begin = split(tasks, threads, index), units = std::min(end - begin, kUnitsPerShare);
      share.job = {kernel, operands, begin, end - begin, units};
      share.unclaimed.store({0, static_cast<uint16_t>(units)}, std::memory_order_release);
      end = begin;
    }
    if (sleeping_.load(std::memory_order_relaxed)) wake();
    delegated_ += tasks - work(0, scratch);
    while (!spin_until([&] { return finished_.load(std::memory_order_acquire) == delegated_; })) {
    }
  }

 private:
  struct Worker {
    Crew* crew;
    int index;
    pthread_t thread;
  };

  struct Job {
    Kernel kernel;
    void* const* operands;
    int64_t begin, tasks, units;
  };

  struct alignas(4) Units {
    uint16_t front, back;
  };

  struct alignas(kPadding) Share {
    std::atomic<Units> unclaimed{Units{0, 0}};
    Job job{};  // only read after a claim, which keeps `run` from returning

    bool has_work() const {
      const Units left = unclaimed.load(std::memory_order_relaxed);
      return left.front != left.back;
    }

    // Runs half of what is left until nothing is, and returns how many tasks that made.
    int64_t drain(bool owner, void* scratch) {
      int64_t done = 0;
      for (Units left = unclaimed.load(std::memory_order_relaxed); left.front != left.back;) {
        const uint16_t half = (left.back - left.front + 1) / 2;
        const uint16_t cut = owner ? left.front + half : left.back - half;
        const Units low{left.front, cut}, high{cut, left.back};
        const Units taken = owner ? low : high, rest = owner ? high : low;
        if (!unclaimed.compare_exchange_weak(left, rest, std::memory_order_acquire, std::memory_order_relaxed)) continue;
        const int64_t begin = start_of(taken.front), end = start_of(taken.back);
        job.kernel(job.operands, begin, end, scratch);
        done += end - begin;
        left = rest;
      }
      return done;
    }

    int64_t start_of(int64_t unit) const {
      return job.begin + (job.units == job.tasks ? unit : split(job.tasks, kUnitsPerShare, unit));
    }
  };

  int64_t work(int index, void* scratch) {
    int64_t done = shares_[index].drain(true, scratch);
    for (int other = index + 1; other < wanted; ++other) done += shares_[other].drain(false, scratch);
    for (int other = 0; other < index; ++other) done += shares_[other].drain(false, scratch);
    return done;
  }

  static void* serve(void* argument) {
    const Worker& worker = *static_cast<Worker*>(argument);
    Crew& crew = *worker.crew;
    alignas(kPadding) char scratch[kMaxScratchBytes];
    while (!crew.stopping_.load(std::memory_order_relaxed)) {
      if (int64_t done = crew.work(worker.index, scratch)) crew.finished_.fetch_add(done, std::memory_order_release);
      crew.wait_for_work(crew.shares_[worker.index]);
    }
    return nullptr;
  }

  void wait_for_work(const Share& share) {
    const auto ready = [&] { return share.has_work() || stopping_.load(std::memory_order_relaxed); };
    if (spin_until(ready)) return;
    for (const auto deadline = Clock::now() + kSpinTime; Clock::now() < deadline;) {
      if (spin_until(ready)) return;
    }
    // `run` may miss this flag by nanoseconds. It then steals this share, and the next step wakes us.
    std::unique_lock lock(mutex_);
    sleeping_.store(true);
    alarm_.wait(lock, [&, seen = alarms_] { return alarms_ != seen || ready(); });
  }

  void wake() {
    {
      std::lock_guard lock(mutex_);
      sleeping_.store(false);
      ++alarms_;
    }
    alarm_.notify_all();
  }

  std::vector<Share> shares_;
  std::vector<Worker> workers_;
  std::atomic<bool> stopping_{false}, sleeping_{false};
  std::mutex mutex_;
  std::condition_variable alarm_;
  uint64_t alarms_ = 0;
  // Running totals of the tasks that the caller left to workers, and of those that they have finished.
  alignas(kPadding) uint64_t delegated_ = 0;
  alignas(kPadding) std::atomic<uint64_t> finished_{0};
};

ThreadPool::~ThreadPool() {
  if (crew_ && crew_->generation == fork_generation.load()) delete crew_;
}

void ThreadPool::resize(int threads) {
  if (threads < 1 || threads > kMaxThreads) {
    throw std::invalid_argument("the number of threads must be from 1 to " + std::to_string(kMaxThreads) + ", not " +
                                std::to_string(threads));
  }
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++fork_generation; });
  size_.store(threads);
}

ThreadPool::Crew* ThreadPool::acquire() {
  const uint64_t generation = fork_generation.load(std::memory_order_relaxed);
  if (holder_.exchange(generation, std::memory_order_acquire) == generation) return nullptr;
  // A parent's crew has no threads here and its mutex may be locked, so it is abandoned.
  if (crew_ && crew_->generation != generation) crew_ = nullptr;
  if (crew_ && crew_->wanted != size()) delete std::exchange(crew_, nullptr);
  try {
    if (!crew_) crew_ = new Crew(size());
  } catch (...) {
    holder_.store(0, std::memory_order_release);
    throw;
  }
  return crew_;
}

void ThreadPool::start() {
  if (size() > 1 && acquire()) holder_.store(0, std::memory_order_release);
}

void ThreadPool::run(Kernel kernel, void* const* operands, int64_t tasks, void* scratch) {
  if (Crew* crew = tasks > 1 && size() > 1 ? acquire() : nullptr) {
    crew->run(kernel, operands, tasks, scratch);
    holder_.store(0, std::memory_order_release);
  } else if (tasks > 0) {
    kernel(operands, 0, tasks, scratch);
  }
}

}  // namespace hybrid::runtime
