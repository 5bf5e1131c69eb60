#include "share.h"

namespace hybrid::runtime {

int Share::drain(Ticket ticket, End end, void* scratch) {
  const bool front = end == End::kFront;
  int done = 0;
  for (Units left = unclaimed_.load(std::memory_order_relaxed); left.ticket() == ticket && !left.empty();) {
    const int half = (left.back() - left.front() + 1) / 2;
    const int cut = front ? left.front() + half : left.back() - half;
    const Units low(ticket, left.front(), cut), high(ticket, cut, left.back());
    const Units taken = front ? low : high, rest = front ? high : low;
    if (!unclaimed_.compare_exchange_weak(left, rest, std::memory_order_acquire, std::memory_order_relaxed)) continue;
    job_.kernel(job_.operands, start_of(taken.front()), start_of(taken.back()), scratch);
    done += half;
    left = rest;
  }
  return done;
}

int64_t Share::start_of(int unit) const {
  return job_.begin + (job_.tasks == units_ ? unit : Split(job_.tasks, units_).start_of(unit));
}

}  // namespace hybrid::runtime
