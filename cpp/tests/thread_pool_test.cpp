// Who takes part in a step is proved by tasks that wait for each other, and what a step costs by counting.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "check.h"
#include "shared_pool.h"
#include "team.h"
#include "usable_cpus.h"

using namespace hybrid::runtime;
using namespace std::chrono_literals;

namespace {

// Lets nobody go on until that many threads have come.
class Meeting {
 public:
  explicit Meeting(int threads) : missing_(threads) {}

  void attend() {
    std::unique_lock lock(mutex_);
    if (--missing_ == 0) complete_.notify_all();
    CHECK(complete_.wait_for(lock, 60s, [&] { return missing_ <= 0; }));
  }

 private:
  std::mutex mutex_;
  std::condition_variable complete_;
  int missing_;
};

// Runs a step that needs a thread for each task, and returns which thread had which.
std::vector<std::thread::id> meet(Team& team, int tasks, Meeting& meeting) {
  std::vector<std::thread::id> threads(tasks);
  team.for_ranges(tasks, kMaxThreads, nullptr, [&](int64_t task, int64_t, void*) {
    threads[task] = std::this_thread::get_id();
    meeting.attend();
  });
  return threads;
}

std::vector<std::thread::id> meet_alone(ThreadPool& pool, int tasks) {
  Team team(pool, kMaxThreads);
  Meeting meeting(tasks);
  return meet(team, tasks, meeting);
}

// Makes a team join the pool, or return the workers that are no longer its due.
void idle_step(Team& team) {
  team.for_ranges(2, 2, nullptr, [](int64_t, int64_t, void*) {});
}

void each_task_runs_once(ThreadPool& pool, int runs) {
  for (int run = 0; run < runs; ++run) {
    Team team(pool, 1 + run % 13);
    for (int step = 0; step < 5; ++step) {
      std::vector<int> counts((run * 5 + step) % 151);
      team.for_ranges(counts.size(), 1 + (run + step) % 11, nullptr, [&](int64_t begin, int64_t end, void*) {
        CHECK(begin < end);
        for (int64_t task = begin; task < end; ++task) ++counts[task];
        if (run % 3 == 0) std::this_thread::yield();
      });
      CHECK(std::all_of(counts.begin(), counts.end(), [](int count) { return count == 1; }));
    }
    if (run % 50 == 0) std::this_thread::sleep_for(2ms);  // so that workers fall asleep too
  }
}

void callers_share_a_pool_that_changes_size() {
  ThreadPool pool(8);
  std::vector<std::thread> others;
  for (int count = 0; count < 3; ++count) others.emplace_back([&] { each_task_runs_once(pool, 600); });
  for (int threads : {6, 24, 1, 9}) {
    pool.resize(threads);
    each_task_runs_once(pool, 150);
  }
  for (std::thread& other : others) other.join();
}

void the_largest_task_count_is_split_exactly() {
  ThreadPool pool(3);
  std::atomic<int64_t> total{0};
  Team(pool, 3).for_ranges(INT64_MAX, 3, nullptr, [&](int64_t begin, int64_t end, void*) { total += end - begin; });
  CHECK(total == INT64_MAX);
}

void sleepers_wake_and_keep_their_shares() {
  ThreadPool pool(64);
  const auto owners = meet_alone(pool, 64);
  for (int threads : {64, 2, 21, 64}) {
    std::this_thread::sleep_for(100ms);
    const auto again = meet_alone(pool, threads);
    CHECK(std::equal(again.begin(), again.end(), owners.begin()));
  }
}

void a_step_uses_no_more_threads_than_it_is_worth() {
  ThreadPool pool(16);
  const auto owners = meet_alone(pool, 16);
  Team team(pool, 16);
  for (int worth : {16, 3, 16, 1, 16, 5}) {
    team.for_ranges(200, worth, nullptr, [&](int64_t, int64_t, void*) {
      CHECK(std::count(owners.begin(), owners.begin() + worth, std::this_thread::get_id()) == 1);
      std::this_thread::sleep_for(200us);
    });
  }
}

void stealing_is_linear_in_the_threads() {
  constexpr int kSteps = 10, kVisitsPerThread = 9;  // four in vain, and five claims of each share
  for (int threads : {16, 64, 128}) {
    ThreadPool pool(threads);
    Team team(pool, threads);
    for (int step = 0; step < kSteps; ++step) {
      Meeting everyone(threads);
      team.for_ranges(100 * threads, threads, nullptr, [&](int64_t, int64_t, void*) { everyone.attend(); });
    }
    const uint64_t visits = pool.crew().visits();
    CHECK(visits > 0 && visits <= static_cast<uint64_t>(kSteps * kVisitsPerThread * threads));
  }
}

// Two callers that want `wanted` threads of eight run a step each, and all of the `given` threads meet.
void callers_divide_the_workers(std::pair<int, int> wanted, std::pair<int, int> given) {
  ThreadPool pool(8);
  Team first(pool, wanted.first), second(pool, wanted.second);
  for (Team* team : {&first, &second, &first}) idle_step(*team);
  Meeting everyone(given.first + given.second);
  std::thread other([&] { meet(second, given.second, everyone); });
  meet(first, given.first, everyone);
  other.join();

  second.dismiss();
  Meeting whole_pool(wanted.first);
  meet(first, wanted.first, whole_pool);
}

void callers_count_among_the_threads() {
  ThreadPool pool(2);
  Team first(pool, 2), second(pool, 2);
  for (Team* team : {&first, &second, &first}) idle_step(*team);
  for (Team* team : {&first, &second}) {
    team->for_ranges(16, 2, nullptr, [caller = std::this_thread::get_id()](int64_t, int64_t, void*) {
      CHECK(std::this_thread::get_id() == caller);
      std::this_thread::sleep_for(1ms);
    });
  }
}

void a_worker_that_is_freed_joins_a_step_under_way() {
  ThreadPool pool(2);
  Team first(pool, 2), second(pool, 2);
  idle_step(first);
  Meeting pair(2);
  second.for_ranges(64, 2, nullptr, [&](int64_t begin, int64_t, void*) { begin == 0 ? first.dismiss() : pair.attend(); });
}

void reservations_add_up_to_the_cpus() {
  const int cpus = usable_cpus();
  Reservation first, second;
  CHECK(&first.pool() == &second.pool() && first.pool().size() == 1);
  first.set_threads(2);
  CHECK(first.pool().size() == 2);
  second.set_threads(2);
  CHECK(first.pool().size() == std::clamp(cpus, 2, 4));
  {
    Reservation greedy;
    greedy.set_threads(cpus + 2);
    CHECK(first.pool().size() == cpus + 2);
  }
  second.set_threads(1);
  CHECK(first.pool().size() == 2);
}

}  // namespace

int main() {
  callers_share_a_pool_that_changes_size();
  the_largest_task_count_is_split_exactly();
  sleepers_wake_and_keep_their_shares();
  a_step_uses_no_more_threads_than_it_is_worth();
  stealing_is_linear_in_the_threads();
  callers_divide_the_workers({8, 8}, {4, 4});
  callers_divide_the_workers({8, 2}, {6, 2});
  callers_divide_the_workers({3, 8}, {3, 5});
  callers_count_among_the_threads();
  a_worker_that_is_freed_joins_a_step_under_way();
  reservations_add_up_to_the_cpus();
}
