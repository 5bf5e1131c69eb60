#include "worker.h"

#include <cerrno>
#include <chrono>
#include <utility>

#include "spin.h"

namespace hybrid::runtime {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kStackBytes = 8 << 20;
constexpr auto kSpinTime = std::chrono::microseconds(300);
// A worker gives up on a step after this many empty shares, or the step would cost the square of its threads.
constexpr int kMaxVainVisits = 4;

}  // namespace

// Tickets go up by kMaxThreads from the worker's number, so those of two workers never meet.
Worker::Worker(int number) : last_ticket_(number) { sem_init(&alarm_, 0, 0); }

Worker::~Worker() { sem_destroy(&alarm_); }

bool Worker::start() {
  const auto entry = [](void* worker) -> void* {
    static_cast<Worker*>(worker)->serve();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  const bool started = pthread_create(&thread_, &attributes, entry, this) == 0;
  pthread_attr_destroy(&attributes);
  return started;
}

void Worker::stop() {
  stopping_.store(true);
  if (claim_if_asleep()) wake();
  pthread_join(thread_, nullptr);
}

void Worker::wake_too(Worker& other) { other.next_to_wake_ = std::exchange(first_to_wake_, &other); }

void Worker::serve() {
  alignas(kPadding) char scratch[kMaxScratchBytes];
  while (!stopping_.load(std::memory_order_relaxed)) {
    wait_for_work();
    const Share::Ticket ticket = share_.ticket();
    if (const int units = share_.drain(ticket, Share::End::kFront, scratch)) share_.report(units);
    steal(ticket, scratch);
  }
}

void Worker::steal(Share::Ticket ticket, void* scratch) {
  Share* victim = &share_.next();
  for (int vain = 0; vain < kMaxVainVisits && victim != &share_; victim = &victim->next()) {
    visits_.store(visits() + 1, std::memory_order_relaxed);
    if (const int units = victim->drain(ticket, Share::End::kBack, scratch)) {
      victim->report(units);
    } else {
      ++vain;
    }
  }
}

void Worker::wait_for_work() {
  const auto ready = [&] { return share_.has_work() || stopping_.load(); };
  if (spin_until(ready)) return;
  for (const auto deadline = Clock::now() + kSpinTime; Clock::now() < deadline;) {
    if (spin_until(ready)) return;
  }
  asleep_.store(true);
  // Work may have come from a caller that saw us awake.
  if (!(ready() && claim_if_asleep())) sleep();
}

void Worker::sleep() {
  while (sem_wait(&alarm_) != 0 && errno == EINTR) {
  }
  while (first_to_wake_) std::exchange(first_to_wake_, first_to_wake_->next_to_wake_)->wake();
}

}  // namespace hybrid::runtime
