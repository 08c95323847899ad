/* Open MPI 5's development headers include this one, but its installation leaves it out. We take none of its
 * locks, so we need only their sizes. The functions are declared for its inline code, and have no definition.
 */
#pragma once

#include <pthread.h>

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;

void opal_thread_internal_mutex_lock(opal_thread_internal_mutex_t* mutex);
int opal_thread_internal_mutex_trylock(opal_thread_internal_mutex_t* mutex);
void opal_thread_internal_mutex_unlock(opal_thread_internal_mutex_t* mutex);
