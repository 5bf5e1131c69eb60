#pragma once

#include <cstdint>

#include "thread_pool.h"

namespace hybrid::runtime {

// A caller and the workers that it has for a series of steps, such as one run of a plan. It joins the pool at the first
// step that is worth a second thread, and takes a lock only when another caller comes or goes.
class Team {
 public:
  // `threads` is the most that any step will use, the caller included.
  Team(ThreadPool& pool, int64_t threads);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() { dismiss(); }

  // Runs the job on at most `threads` threads, and touches no other worker. `scratch` is for the caller.
  void run(const Job& job, int64_t threads, void* scratch);

  // Runs `body(begin, end, scratch)` over [0, tasks) in the same way.
  template <class Body>
  void for_ranges(int64_t tasks, int64_t threads, void* scratch, Body body) {
    const Kernel kernel = [](void* const* operands, int64_t begin, int64_t end, void* memory) {
      (*static_cast<Body*>(*operands))(begin, end, memory);
    };
    void* closure = &body;
    run({kernel, &closure, 0, tasks}, threads, scratch);
  }

  // Leaves the workers to others until the next step that needs them.
  void dismiss();

 private:
  void join();
  void settle();
  bool may_get_more(int threads) const;
  void share_out(const Job& job, int threads, int64_t worth, void* scratch);
  void wake_sleepers(int workers);
  Worker& worker(int index) const { return crew_->worker(allotment_.numbers[index]); }

  ThreadPool& pool_;
  Crew* crew_ = nullptr;  // while joined
  Allotment allotment_;
};

}  // namespace hybrid::runtime
