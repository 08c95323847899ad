/* Our other libraries, each of which is loaded when it is first needed. */
#ifndef PINDOWN_PRELOAD_PLUGINS_H
#define PINDOWN_PRELOAD_PLUGINS_H

#include <stdbool.h>

struct plugin;
extern struct plugin ucx_plugin, fabric_plugin, ompi_plugin, job_library;

/* Every call then goes straight on. */
bool is_disabled(void);
const char* plugin_folder(void);

bool is_loaded(const struct plugin* plugin);
/* Null if the library cannot be loaded. Its stack is then left as it is, and the statistics say so. */
void* in_plugin(struct plugin* plugin, const char* name);
#define OURS(plugin, name) ((__typeof__(name)*)in_plugin(&(plugin), #name))

#endif
