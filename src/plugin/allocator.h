/* What the rest of the preloaded library needs of its allocator. */
#ifndef PINDOWN_PLUGIN_ALLOCATOR_H
#define PINDOWN_PLUGIN_ALLOCATOR_H

/* A forked child would then lack whatever a recycled block has come to hold. */
#define PINDOWN_FORK_INIT_STANDS "ibv_fork_init is in force"

/* For good. The text must stay valid. */
void pindown_stop_recycling(const char* why);

#endif
