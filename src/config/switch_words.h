/* How yes and no may be written. The preloaded library has this too, so it is C. */
#ifndef PINDOWN_CONFIG_SWITCH_WORDS_H
#define PINDOWN_CONFIG_SWITCH_WORDS_H

#include <stdbool.h>
#include <string.h>
#include <strings.h>

/* Whether the value is one of the words, which end with a null. */
static inline bool is_one_of(const char* value, const char* const* words) {
  if (!value) return false;
  const char* const spaces = " \t\r\n";
  value += strspn(value, spaces);
  const size_t length = strcspn(value, spaces);
  if (value[length + strspn(value + length, spaces)] != '\0') return false;
  while (*words && (strlen(*words) != length || strncasecmp(value, *words, length) != 0)) ++words;
  return *words;
}

/* These are what UCX, Open MPI and libfabric take for yes and for no. */
static inline bool is_yes(const char* value) {
  const char* const words[] = {"1", "y", "yes", "on", "true", "enabled", NULL};
  return is_one_of(value, words);
}
static inline bool is_no(const char* value) {
  const char* const words[] = {"0", "n", "no", "off", "false", "disabled", NULL};
  return is_one_of(value, words);
}

#endif
