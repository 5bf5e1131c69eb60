#include "crew.h"

#include <algorithm>

namespace hybrid::runtime {
namespace {

std::atomic<uint64_t> fork_generation{0};

}  // namespace

Crew::Crew() : generation_(fork_generation.load()) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++fork_generation; });
}

// All stop before any is freed, since they look at each other's shares.
Crew::~Crew() {
  for (int number = 0; number < started_; ++number) worker(number).stop();
}

bool Crew::inherited() const { return generation_ != fork_generation.load(std::memory_order_relaxed); }

void Crew::grow(int threads) {
  const std::lock_guard lock(mutex_);
  start_workers(threads - 1);
}

void Crew::join(Allotment& allotment, int threads) {
  const std::lock_guard lock(mutex_);
  start_workers(threads - 1);
  Allotment** place = &allotments_;
  while (*place && (*place)->wanted < allotment.wanted) place = &(*place)->next;
  allotment.next = *place;
  *place = &allotment;
  ++callers_;
  threads_ = threads;
  divide();
  hold(allotment, allotment.due.load(std::memory_order_relaxed));
}

void Crew::settle(Allotment& allotment) {
  const std::lock_guard lock(mutex_);
  hold(allotment, allotment.due.load(std::memory_order_relaxed));
}

void Crew::leave(Allotment& allotment) {
  const std::lock_guard lock(mutex_);
  hold(allotment, 0);
  Allotment** place = &allotments_;
  while (*place != &allotment) place = &(*place)->next;
  *place = allotment.next;
  --callers_;
  divide();
}

uint64_t Crew::visits() {
  const std::lock_guard lock(mutex_);
  uint64_t total = 0;
  for (int number = 0; number < started_; ++number) total += worker(number).visits();
  return total;
}

// If the system refuses a thread, callers share those that it gave, and it is not asked again for as many.
void Crew::start_workers(int count) {
  if (count <= requested_) return;
  while (started_ < count) {
    workers_[started_] = std::make_unique<Worker>(started_);
    if (!worker(started_).start()) break;
    ++started_;
  }
  requested_ = count;
}

// Equal parts, except that what a modest caller leaves goes to the others. A remainder goes to the oldest.
void Crew::divide() {
  int workers = std::clamp(threads_ - callers_, 0, started_), callers = callers_;
  for (Allotment* allotment = allotments_; allotment; allotment = allotment->next) {
    const int due = std::min(allotment->wanted, workers / callers--);
    if (allotment->due.load(std::memory_order_relaxed) != due) allotment->due.store(due, std::memory_order_relaxed);
    workers -= due;
  }
}

// The lowest numbers first, so that a lone caller has the same workers in the same order in every run.
void Crew::hold(Allotment& allotment, int count) {
  while (allotment.held > count) held_[allotment.numbers[--allotment.held]] = false;
  for (int number = 0; number < started_ && allotment.held < count; ++number) {
    if (held_[number]) continue;
    held_[number] = true;
    allotment.numbers[allotment.held++] = static_cast<uint16_t>(number);
  }
}

}  // namespace hybrid::runtime
