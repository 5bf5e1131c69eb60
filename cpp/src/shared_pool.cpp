#include "shared_pool.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <set>
#include <utility>

#include "usable_cpus.h"

namespace hybrid::runtime {
namespace {

std::mutex mutex;

// A fork waits for the lock, so that the child finds it free.
std::unique_lock<std::mutex> lock_reservations() {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return std::unique_lock(mutex);
}

}  // namespace

struct Reservation::SharedPool {
  ThreadPool pool{1};
  std::multiset<int> reserved;  // without those of one thread, which never join the pool
  int cpus = 1;

  void release(int threads) {
    if (threads > 1) reserved.erase(reserved.find(threads));
  }

  int size() const {
    if (reserved.empty()) return 1;
    return std::max(*reserved.rbegin(), std::min(std::accumulate(reserved.begin(), reserved.end(), 0), cpus));
  }
};

Reservation::Reservation() {
  const auto lock = lock_reservations();
  // Never destroyed, since a context may be made while the program exits.
  static auto& current = *new std::weak_ptr<SharedPool>;
  shared_ = current.lock();
  if (!shared_) current = shared_ = std::make_shared<SharedPool>();
}

Reservation::~Reservation() {
  const auto lock = lock_reservations();
  shared_->release(threads_);
  shared_->pool.resize(shared_->size());
}

void Reservation::set_threads(int threads) {
  const auto lock = lock_reservations();
  if (checked_thread_count(threads) > 1) shared_->reserved.insert(threads);
  shared_->release(std::exchange(threads_, threads));
  // Counting the CPUs reads files, and only matters when contexts compete.
  if (shared_->reserved.size() > 1) shared_->cpus = usable_cpus();
  shared_->pool.start(shared_->size());
}

ThreadPool& Reservation::pool() const { return shared_->pool; }

}  // namespace hybrid::runtime
