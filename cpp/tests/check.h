#ifndef HYBRID_TESTS_CHECK_H
#define HYBRID_TESTS_CHECK_H

#include <stdio.h>
#include <stdlib.h>

#define CHECK(...)                                                              \
  do {                                                                          \
    if (!(__VA_ARGS__)) {                                                       \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #__VA_ARGS__); \
      abort();                                                                  \
    }                                                                           \
  } while (0)

#endif
