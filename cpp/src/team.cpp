#include "team.h"

#include <algorithm>

#include "spin.h"

namespace hybrid::runtime {
namespace {

// A caller that is short of workers asks for more this often in a step.
constexpr int64_t kSlicesPerStep = 8;
// A wake-up is a system call of microseconds. The caller makes at most this many, and those woken make the rest.
constexpr int kMaxWakeCalls = 8;
// A prime above kMaxThreads, so that its multiples pass through every share. They also lie far apart, which brings
// thieves from everywhere to a slow stretch of tasks.
constexpr int kRingStride = 1031;

}  // namespace

Team::Team(ThreadPool& pool, int64_t threads)
    : pool_(pool), allotment_(static_cast<int>(std::clamp<int64_t>(threads, 1, pool.size())) - 1) {}

void Team::run(const Job& job, int64_t threads, void* scratch) {
  if (job.tasks <= 0) return;
  const auto useful = static_cast<int>(std::min<int64_t>({threads, job.tasks, allotment_.wanted + 1}));
  if (crew_) settle();
  if (useful <= 1) return job.run(scratch);
  if (!crew_) join();

  // Workers that other callers free in the middle of a long step still get a part of it.
  Job rest = job;
  while (may_get_more(useful)) {
    const int64_t slice = std::max<int64_t>(job.tasks / kSlicesPerStep, allotment_.held + 1);
    if (slice >= rest.tasks) break;
    share_out({job.kernel, job.operands, rest.begin, slice}, useful, useful, scratch);
    rest.begin += slice;
    rest.tasks -= slice;
    settle();
  }
  share_out(rest, useful, threads, scratch);
}

void Team::join() {
  Crew& crew = pool_.crew();
  crew.join(allotment_, pool_.size());
  crew_ = &crew;
}

void Team::settle() {
  if (crew_->inherited()) {  // a signal handler has forked between two steps
    dismiss();
    join();
  } else if (allotment_.held != allotment_.due.load(std::memory_order_relaxed)) {
    crew_->settle(allotment_);
  }
}

void Team::dismiss() {
  if (crew_ && !crew_->inherited()) crew_->leave(allotment_);
  crew_ = nullptr;
  allotment_.held = 0;
}

// Each slice ends in a barrier, which must be free, as it is for a caller alone, or buy workers that are due.
bool Team::may_get_more(int threads) const {
  const int held = allotment_.held;
  return held + 1 < threads && (held == 0 || held < allotment_.due.load(std::memory_order_relaxed));
}

// Thread t owns the t-th contiguous share of the tasks, so rows stay in one core's cache from kernel to kernel.
// Workers that run out steal from a few others. The caller alone goes through every share and takes what is left, so
// it never waits for a worker that has taken nothing.
void Team::share_out(const Job& job, int threads, int64_t worth, void* scratch) {
  const auto shares = static_cast<int>(std::min<int64_t>({threads, job.tasks, allotment_.held + 1}));
  if (shares == 1) return job.run(scratch);
  const auto share = [&](int index) -> Share& {
    return index == 0 ? worker(0).share_for_caller() : worker(index - 1).share();
  };
  const Share::Ticket ticket = worker(0).new_ticket();
  const Split split(job.tasks, shares);
  int64_t end = job.tasks;
  for (int index = shares - 1; index >= 0; --index) {
    const int64_t begin = split.start_of(index);
    Share& next = share((index + kRingStride) % shares);
    share(index).publish({job.kernel, job.operands, job.begin + begin, end - begin}, worth / shares, ticket, next);
    end = begin;
  }
  wake_sleepers(shares - 1);

  std::array<uint8_t, kMaxThreads> units_done;
  for (int index = 0; index < shares; ++index) {
    units_done[index] = share(index).drain(ticket, index == 0 ? Share::End::kFront : Share::End::kBack, scratch);
  }
  for (int index = 0; index < shares; ++index) {
    while (!spin_until([&] { return share(index).finished(units_done[index]); })) {
    }
  }
}

void Team::wake_sleepers(int workers) {
  // Either we see a worker's flag, or it sees its share before it sleeps. ThreadSanitizer refuses fences.
#ifndef __SANITIZE_THREAD__
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
  const int group_size = (workers + kMaxWakeCalls - 1) / kMaxWakeCalls;
  for (int start = 0; start < workers; start += group_size) {
    Worker* first = nullptr;
    for (int index = start; index < std::min(start + group_size, workers); ++index) {
      if (!worker(index).claim_if_asleep()) continue;
      if (first) {
        first->wake_too(worker(index));
      } else {
        first = &worker(index);
      }
    }
    if (first) first->wake();
  }
}

}  // namespace hybrid::runtime
