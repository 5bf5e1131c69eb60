#include "usable_cpus.h"

#include <sched.h>

#include <algorithm>
#include <cstdio>

#include "thread_pool.h"

namespace hybrid::runtime {

int usable_cpus() {
  cpu_set_t allowed;
  long cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : kMaxThreads;
  // A container's CPU limit is a quota, which the affinity mask does not show.
  if (FILE* limit = std::fopen("/sys/fs/cgroup/cpu.max", "re")) {
    long quota = 0, period = 0;
    if (std::fscanf(limit, "%ld %ld", &quota, &period) == 2 && quota > 0 && period > 0) {
      cpus = std::min(cpus, (quota + period - 1) / period);
    }
    std::fclose(limit);
  }
  return static_cast<int>(cpus);
}

}  // namespace hybrid::runtime
