/* The file in which a process leaves its statistics. The preloaded library has this too. */
#ifndef PINDOWN_PLUGIN_RECORD_RECORD_FILE_H
#define PINDOWN_PLUGIN_RECORD_RECORD_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "plugin/record/identity.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RECORD_FORMAT "pindown-stats"
#define RECORD_VERSION 3

/* Valid as zeroed memory. */
struct record_file {
  char folder[PATH_MAX];
  char name[NAME_MAX + 1];
  long long image; /* tells this program from the others that the process has run */
};

/* Each of these returns 0 or an errno. */

/* Fills in %j, %u and %h, and makes the folder. Where another user has made a part that was filled in, the
 * result is the folder above that. */
int make_record_folder(struct record_file* file, const char* pattern, const struct identity* who);
/* Replaces the record in one step. After an exec, the next program replaces it too, unless it has been
 * lasting. */
int write_record(struct record_file* file, const struct identity* who, const char* text, bool is_lasting);
/* A limit on the size of files, or a closed pipe, would otherwise end the process. */
int write_without_signals(int descriptor, const char* text);

#ifdef __cplusplus
}
#endif
#endif
