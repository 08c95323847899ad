/* Puts pindown in front of the ranks that this process starts, on whatever node. */
#ifndef PINDOWN_PRELOAD_LAUNCH_H
#define PINDOWN_PRELOAD_LAUNCH_H

#include "plugin/preload/entries.h"

/* MPI_Comm_spawn and MPI_Comm_spawn_multiple, of any MPI. */
word spawn(struct call* call);
word spawn_multiple(struct call* call);

#endif
