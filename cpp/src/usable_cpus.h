#pragma once

namespace hybrid::runtime {

// How many CPUs this process can keep busy.
int usable_cpus();

}  // namespace hybrid::runtime
