#pragma once

#include <sched.h>

namespace hybrid::runtime {

// Spins briefly. If that was not enough, the thread that we wait for may need this CPU.
template <class Condition>
bool spin_until(Condition ready) {
  constexpr int kSpinsPerYield = 1024;
  for (int spin = 0; spin < kSpinsPerYield; ++spin) {
    if (ready()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  sched_yield();
  return false;
}

}  // namespace hybrid::runtime
