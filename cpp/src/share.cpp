#include "share.h"

#include <algorithm>

namespace hybrid::runtime {
namespace {

// Each claim halves what is left, so a share is claimed at most five times, by all threads together.
constexpr int64_t kUnitsPerShare = 16;

// Where the `part`-th of `parts` nearly equal pieces of [0, total) starts.
int64_t split(int64_t total, int64_t parts, int64_t part) {
  return total / parts * part + (total % parts * part + parts - 1) / parts;
}

}  // namespace

Job Job::part(int64_t index, int64_t parts) const {
  const int64_t start = split(tasks, parts, index);
  return {kernel, operands, begin + start, split(tasks, parts, index + 1) - start};
}

void Share::publish(const Job& job, Ticket ticket, Share& next) {
  const auto units = static_cast<uint16_t>(std::min(job.tasks, kUnitsPerShare));
  job_ = job;
  next_.store(&next, std::memory_order_release);
  unfinished_.store(units, std::memory_order_relaxed);
  unclaimed_.store({ticket, 0, units}, std::memory_order_release);
}

bool Share::drain(Ticket ticket, End end, void* scratch) {
  const bool front = end == End::kFront;
  int done = 0;
  for (Units left = unclaimed_.load(std::memory_order_relaxed); left.ticket == ticket && !left.empty();) {
    const uint16_t half = (left.back - left.front + 1) / 2;
    const uint16_t cut = front ? left.front + half : left.back - half;
    const Units low{ticket, left.front, cut}, high{ticket, cut, left.back};
    const Units taken = front ? low : high, rest = front ? high : low;
    if (!unclaimed_.compare_exchange_weak(left, rest, std::memory_order_acquire, std::memory_order_relaxed)) continue;
    job_.kernel(job_.operands, start_of(taken.front), start_of(taken.back), scratch);
    done += half;
    left = rest;
  }
  if (done) unfinished_.fetch_sub(done, std::memory_order_release);
  return done > 0;
}

int64_t Share::start_of(int64_t unit) const {
  return job_.begin + (job_.tasks <= kUnitsPerShare ? unit : split(job_.tasks, kUnitsPerShare, unit));
}

}  // namespace hybrid::runtime
