#include "thread_pool.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "usable_cpus.h"

namespace hybrid::runtime {

int default_thread_count() {
  if (const char* text = std::getenv("HYBRID_NUM_THREADS"); text && *text) {
    char* end = nullptr;
    long count = std::strtol(text, &end, 10);
    if (*end || count < 1 || count > kMaxThreads) {
      throw std::invalid_argument("HYBRID_NUM_THREADS must be a number from 1 to " + std::to_string(kMaxThreads));
    }
    return static_cast<int>(count);
  }
  // OpenMP allows a list, whose first number is for the outermost level.
  const char* text = std::getenv("OMP_NUM_THREADS");
  long count = text ? std::strtol(text, nullptr, 10) : 0;
  return count > 0 ? static_cast<int>(std::min<long>(count, kMaxThreads)) : usable_cpus();
}

int checked_thread_count(int threads) {
  if (threads >= 1 && threads <= kMaxThreads) return threads;
  throw std::invalid_argument("the number of threads must be from 1 to " + std::to_string(kMaxThreads) + ", not " +
                              std::to_string(threads));
}

ThreadPool::~ThreadPool() {
  if (Crew* crew = crew_.load(); crew && !crew->inherited()) delete crew;
}

void ThreadPool::start(int threads) {
  if (checked_thread_count(threads) > 1) crew().grow(threads);
  resize(threads);
}

Crew& ThreadPool::crew() {
  Crew* current = crew_.load(std::memory_order_acquire);
  if (current && !current->inherited()) return *current;
  // No lock, since a fork could leave it held. A crew starts without threads, so losing this race costs little.
  auto fresh = std::make_unique<Crew>();
  return crew_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

}  // namespace hybrid::runtime
