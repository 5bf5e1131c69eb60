#pragma once

#include <string>

namespace hybrid::runtime {

// How many CPUs this process can keep busy: those of its affinity mask, or fewer under a quota.
int usable_cpus();

// The smallest quota, in CPUs rounded up, of the control groups that the file `membership` lists and of all the groups
// above them, whose folders are in `mount`. It is at most kMaxThreads.
int cpu_quota(const std::string& membership, const std::string& mount);

}  // namespace hybrid::runtime
