/* Finds the entries in each library as it loads, and the real functions behind them. */
#ifndef PINDOWN_PRELOAD_ATTACH_H
#define PINDOWN_PRELOAD_ATTACH_H

/* The function that the caller would have reached by this name without us, or null. */
void* real_function(const char* name, const void* caller);

#endif
