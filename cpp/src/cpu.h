#pragma once

#include <cstdint>
#include <string>

namespace hybrid::runtime {

// "x86-64" or "aarch64", for an ELF machine number.
const char* architecture_name(uint16_t machine);

bool is_this_architecture(uint16_t machine);

// Whether this CPU and its operating system allow a feature, by LLVM's name. An unknown one is not allowed.
bool cpu_has(const std::string& feature);

}  // namespace hybrid::runtime
