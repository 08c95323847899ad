/* Whether the user has asked for ibv_fork_init, under which our own caches keep nothing. */
#ifndef PINDOWN_PLUGIN_FORK_SAFETY_H
#define PINDOWN_PLUGIN_FORK_SAFETY_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Nor can a block be recycled: a forked child would lack whatever it has come to hold. */
#define PINDOWN_FORK_INIT_STANDS "ibv_fork_init is in force"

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
static inline bool is_switched_on(const char* variable) { return is_yes(getenv(variable)); }
static inline bool is_switched_off(const char* variable) { return is_no(getenv(variable)); }

/* libibverbs takes any value of its own two for yes. */
static inline bool user_wants_fork_init(void) {
  return getenv("RDMAV_FORK_SAFE") || getenv("IBV_FORK_SAFE") || is_switched_on("UCX_IB_FORK_INIT") ||
         is_switched_on("OMPI_MCA_btl_openib_want_fork_support") ||
         is_switched_on("OMPI_MCA_opal_common_verbs_want_fork_support") || is_switched_on("FI_EFA_FORK_SAFE");
}

#endif
