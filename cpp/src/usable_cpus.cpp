#include "usable_cpus.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>

#include "worker.h"

namespace hybrid::runtime {
namespace {

// For no limit, version 2 of cgroups writes "max", which reads as 0, and version 1 writes -1.
int own_quota(const std::string& folder) {
  int64_t quota = 0, period = 0;
  std::ifstream(folder + "/cpu.max") >> quota >> period;
  std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
  std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  if (quota <= 0 || period <= 0) return kMaxThreads;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, kMaxThreads));
}

// A container may be told the host's path for its group, and find that group's files at the root.
int inherited_quota(const std::string& root, const std::string& group) {
  int smallest = own_quota(root + group);
  for (size_t slash = group.find('/'); slash != std::string::npos; slash = group.find('/', slash + 1)) {
    smallest = std::min(smallest, own_quota(root + group.substr(0, slash)));
  }
  return smallest;
}

}  // namespace

int cpu_quota(const std::string& membership, const std::string& mount) {
  int smallest = own_quota(mount);
  std::ifstream lines(membership);
  // A line is "0::/group" in version 2, and like "4:cpu,cpuacct:/group" in version 1.
  for (std::string number, controllers, group;
       std::getline(lines, number, ':') && std::getline(lines, controllers, ':') && std::getline(lines, group);) {
    if (controllers.empty()) {
      smallest = std::min(smallest, inherited_quota(mount, group));
    } else if (("," + controllers + ",").find(",cpu,") != std::string::npos) {
      // Systems name the folder after all its controllers, or after this one.
      smallest = std::min(smallest, inherited_quota(mount + "/" + controllers, group));
      smallest = std::min(smallest, inherited_quota(mount + "/cpu", group));
    }
  }
  return smallest;
}

int usable_cpus() {
  cpu_set_t allowed;
  const int cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : kMaxThreads;
  return std::min(cpus, cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup"));
}

}  // namespace hybrid::runtime
