/* Whether the user has asked for ibv_fork_init, under which our own caches keep nothing. */
#ifndef PINDOWN_PLUGIN_FORK_SAFETY_H
#define PINDOWN_PLUGIN_FORK_SAFETY_H

#include <stdlib.h>

#include "config/switch_words.h"

/* Nor can a block be recycled: a forked child would lack whatever it has come to hold. */
#define PINDOWN_FORK_INIT_STANDS "ibv_fork_init is in force"

static inline bool is_switched_on(const char* variable) { return is_yes(getenv(variable)); }
static inline bool is_switched_off(const char* variable) { return is_no(getenv(variable)); }

/* libibverbs takes any value of its own two for yes. */
static inline bool user_wants_fork_init(void) {
  return getenv("RDMAV_FORK_SAFE") || getenv("IBV_FORK_SAFE") || is_switched_on("UCX_IB_FORK_INIT") ||
         is_switched_on("OMPI_MCA_btl_openib_want_fork_support") ||
         is_switched_on("OMPI_MCA_opal_common_verbs_want_fork_support") || is_switched_on("FI_EFA_FORK_SAFE");
}

#endif
