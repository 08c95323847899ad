/* The stacks' functions at which we come in. */
#ifndef PINDOWN_PRELOAD_ENTRIES_H
#define PINDOWN_PRELOAD_ENTRIES_H

#include <stddef.h>
#include <stdint.h>

/* Every argument and result of theirs travels as a word. To read more than were passed does no harm. */
typedef uintptr_t word;
#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h, word i
#define ARGUMENTS a, b, c, d, e, f, g, h, i

struct call {
  word (*real)(PARAMETERS);
  word arguments[9];
};

static inline word go_on(const struct call* call) {
  const word* at = call->arguments;
  return call->real(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7], at[8]);
}

struct entry {
  const char* name;
  const char* companion; /* the library itself defines this too, and one that only wraps it does not */
  word (*serve)(struct call* call);
};

/* It ends with one that has no name. */
extern const struct entry entries[];

#endif
