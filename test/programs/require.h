/* How the test programs in C fail. */
#ifndef PINDOWN_TEST_REQUIRE_H
#define PINDOWN_TEST_REQUIRE_H

#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

static inline void require(bool fact, const char* otherwise) {
  if (fact) return;
  fprintf(stderr, "%s\n", otherwise);
  _exit(1);
}

#define REQUIRE(fact) require(fact, "this is false: " #fact)

#endif
