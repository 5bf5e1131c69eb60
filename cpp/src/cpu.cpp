#include "cpu.h"

#include <elf.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#else
#error "hybrid runs on x86-64 and AArch64"
#endif

namespace hybrid::runtime {

const char* architecture_name(uint16_t machine) {
  return machine == EM_X86_64 ? "x86-64" : machine == EM_AARCH64 ? "aarch64" : "another architecture";
}

#if defined(__x86_64__)

namespace {

// Older compilers' cpuid.h lacks these.
constexpr unsigned kAvx512Vnni = 1u << 11, kAvxVnni = 1u << 4, kAvx512Bf16 = 1u << 5;

// CPUID is slow in a virtual machine, so each leaf is asked for once.
struct Identity {
  struct Leaf {
    unsigned a = 0, b = 0, c = 0, d = 0;
    explicit Leaf(unsigned number, unsigned part = 0) { __get_cpuid_count(number, part, &a, &b, &c, &d); }
  };
  Leaf basic{1}, structured{7}, more_structured{7, 1}, extended{0x80000001};
  unsigned saved_registers = 0;  // XCR0: the vector registers that the system saves

  Identity() {
    if (basic.c & bit_OSXSAVE) asm volatile("xgetbv" : "=a"(saved_registers) : "c"(0) : "edx");
  }
};

}  // namespace

bool is_this_architecture(uint16_t machine) { return machine == EM_X86_64; }

bool cpu_has(const std::string& feature) {
  static const Identity cpu;
  const unsigned basic = cpu.basic.c, structured = cpu.structured.b, extended = cpu.extended.c;
  const unsigned more_structured = cpu.structured.a >= 1 ? cpu.more_structured.a : 0;
  const unsigned ymm = (cpu.saved_registers & 0x06) == 0x06 ? ~0u : 0;
  const unsigned zmm = (cpu.saved_registers & 0xe6) == 0xe6 ? ~0u : 0;
  const struct {
    const char* name;
    unsigned present;
  } features[] = {
      {"sse2", cpu.basic.d & bit_SSE2},
      {"sse3", basic & bit_SSE3},
      {"ssse3", basic & bit_SSSE3},
      {"sse4.1", basic & bit_SSE4_1},
      {"sse4.2", basic & bit_SSE4_2},
      {"popcnt", basic & bit_POPCNT},
      {"cx16", basic & bit_CMPXCHG16B},
      {"movbe", basic & bit_MOVBE},
      {"sahf", extended & bit_LAHF_LM},
      {"lzcnt", extended & bit_LZCNT},
      {"bmi", structured & bit_BMI},
      {"bmi2", structured & bit_BMI2},
      {"avx", ymm & basic & bit_AVX},
      {"fma", ymm & basic & bit_FMA},
      {"f16c", ymm & basic & bit_F16C},
      {"avx2", ymm & structured & bit_AVX2},
      {"avx512f", zmm & structured & bit_AVX512F},
      {"avx512bw", zmm & structured & bit_AVX512BW},
      {"avx512cd", zmm & structured & bit_AVX512CD},
      {"avx512dq", zmm & structured & bit_AVX512DQ},
      {"avx512vl", zmm & structured & bit_AVX512VL},
      {"avxvnni", ymm & more_structured & kAvxVnni},
      {"avx512vnni", zmm & cpu.structured.c & kAvx512Vnni},
      {"avx512bf16", zmm & more_structured & kAvx512Bf16},
  };
  for (const auto& [name, present] : features) {
    if (feature == name) return present;
  }
  return false;
}

#else

bool is_this_architecture(uint16_t machine) { return machine == EM_AARCH64; }

bool cpu_has(const std::string& feature) {
  return feature == "neon" || (feature == "dotprod" && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP));
}

#endif

}  // namespace hybrid::runtime
