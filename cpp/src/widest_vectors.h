// Marks a function that is compiled for each width of vector. The loader picks the widest that the processor runs.
#pragma once

#include <cstdint>  // defines __GLIBC__

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define HYBRID_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define HYBRID_WIDEST_VECTORS
#endif
