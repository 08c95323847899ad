/* The record of a process that has opted out, or cannot load the library which writes whole ones. */
#ifndef PINDOWN_PRELOAD_BARE_RECORD_H
#define PINDOWN_PRELOAD_BARE_RECORD_H

#include <stdbool.h>

/* `stack` is null, or one that was left as it is for this reason. */
void write_bare_record(const char* protection, const char* stack, const char* why, bool finished);

/* Makes text safe for a terminal and for JSON, and returns it. */
char* made_plain(char* text);

#endif
