#include "timing.h"

#include <algorithm>
#include <chrono>
#include <numeric>

namespace hybrid::python {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough for a worker to claim its task before the caller has finished its own.
constexpr auto kBarrierTask = std::chrono::microseconds(3);
constexpr int kBarrierRounds = 100, kStepsPerRound = 100;

template <class Work>
double seconds_of(Work work) {
  const auto start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

class Ledger final : public runtime::Recorder {
 public:
  void begin() override { start_ = Clock::now(); }

  void end(int64_t tasks, int64_t threads) override {
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    const auto same = [&](const SharedWork& work) { return work.tasks == tasks && work.threads == threads; };
    auto work = std::find_if(totals_.begin(), totals_.end(), same);
    if (work == totals_.end()) work = totals_.insert(work, {tasks, threads, 0, 0});
    work->count += 1;
    work->seconds += seconds;
  }

  // Each item keeps its fraction of all the samples, now of their median.
  StepTime summary(const std::vector<double>& samples) const {
    StepTime step{median(samples), totals_};
    const double total = std::accumulate(samples.begin(), samples.end(), 0.0);
    for (SharedWork& work : step.shared) {
      work.count /= samples.size();
      if (total > 0) work.seconds *= step.seconds / total;
    }
    return step;
  }

 private:
  Clock::time_point start_;
  std::vector<SharedWork> totals_;
};

// The median time of a step in which each thread has one task of a fixed duration.
double step_seconds(runtime::Team& team, int threads) {
  const auto wait = [](int64_t begin, int64_t end, void*) {
    for (const auto until = Clock::now() + (end - begin) * kBarrierTask; Clock::now() < until;) {
    }
  };
  std::vector<double> samples(kStepsPerRound);
  for (double& sample : samples) sample = seconds_of([&] { team.for_ranges(threads, threads, nullptr, wait); });
  return median(samples);
}

}  // namespace

std::vector<StepTime> time_steps(const runtime::Plan& plan, runtime::Frame frame, int repeats, bool itemize) {
  std::vector<std::vector<double>> samples(plan.steps(), std::vector<double>(repeats));
  std::vector<Ledger> ledgers(plan.steps());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (size_t step = 0; step < plan.steps(); ++step) {
      if (itemize) frame.recorder = &ledgers[step];
      samples[step][repeat] = seconds_of([&] { plan.run_step(step, frame); });
    }
  }
  std::vector<StepTime> times;
  for (size_t step = 0; step < plan.steps(); ++step) times.push_back(ledgers[step].summary(samples[step]));
  return times;
}

// The best round counts, since in others the worker may have lacked a CPU.
double barrier_seconds() {
  runtime::ThreadPool pool(2);
  runtime::Team team(pool, 2);
  const auto best = [&](int threads) {
    double least = step_seconds(team, threads);
    for (int round = 1; round < kBarrierRounds; ++round) least = std::min(least, step_seconds(team, threads));
    return least;
  };
  const double together = best(2);
  return std::max(together - best(1), 0.0);
}

}  // namespace hybrid::python
