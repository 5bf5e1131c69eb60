#pragma once

#include <memory>

#include "thread_pool.h"

namespace hybrid::runtime {

// A context's right to use `threads` threads of the one pool that all contexts share. The pool has as many threads as
// the reservations add up to, but no more than the usable CPUs unless a single one asks for more. Its workers end with
// the last reservation.
class Reservation {
 public:
  Reservation();
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  int threads() const { return threads_; }
  void set_threads(int threads);
  ThreadPool& pool() const;

 private:
  struct SharedPool;

  int threads_ = 1;
  std::shared_ptr<SharedPool> shared_;
};

}  // namespace hybrid::runtime
