#include "plugin/preload/bare_record.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/record/record_file.h"

char* made_plain(char* text) {
  for (char* at = text; *at != '\0'; ++at) {
    if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\') *at = '_';
  }
  return text;
}

static char bare_record[4096];

static void add_text(const char* name, const char* value) {
  char plain[512];
  snprintf(plain, sizeof(plain), "%s", value);
  const size_t used = strlen(bare_record);
  snprintf(bare_record + used, sizeof(bare_record) - used,
           plain[0] != '\0' ? "\"%s\": \"%s\", " : "\"%s\": null, ", name, made_plain(plain));
}

static void add_number(const char* name, long long value, const char* unit) {
  const size_t used = strlen(bare_record);
  snprintf(bare_record + used, sizeof(bare_record) - used, value >= 0 ? "\"%s\": %lld%s, " : "\"%s\": null, ",
           name, value, unit);
}

void write_bare_record(const char* protection, const char* stack, const char* why, bool finished) {
  static struct record_file file;
  static long long start;
  static bool is_writing;
  const char* pattern = secure_getenv("PINDOWN_STATS");
  if (pattern == NULL || pattern[strspn(pattern, " \t\r\n")] == '\0' ||
      __atomic_exchange_n(&is_writing, true, __ATOMIC_ACQUIRE))
    return;
  const int error = errno;
  const struct identity who = identity_in(environ);
  if (start == 0) start = time_of_process_start();
  snprintf(bare_record, sizeof(bare_record), "{");
  add_text("format", RECORD_FORMAT);
  add_number("version", RECORD_VERSION, "");
  add_text("release", PINDOWN_VERSION);
  add_text("job", who.job);
  add_text("launch", who.launch);
  add_text("user", who.user);
  add_text("host", who.host);
  add_number("pid", getpid(), "");
  add_text("program", program_invocation_short_name);
  add_number("rank", who.place.rank, "");
  add_number("ranks", who.place.ranks, "");
  add_number("start", start, "e-3");
  add_number("end", time_now(), "e-3");
  add_text("protection", protection);
  const size_t used = strlen(bare_record);
  snprintf(bare_record + used, sizeof(bare_record) - used,
           stack != NULL
               ? "\"finished\": %s, \"stacks\": [{\"name\": \"%s\", \"way\": \"stock\", \"why\": \"%s\"}]}\n"
               : "\"finished\": %s, \"stacks\": []}\n",
           finished ? "true" : "false", stack, why);
  if (file.folder[0] != '\0' || make_record_folder(&file, pattern, &who) == 0)
    write_record(&file, &who, bare_record, strcmp(protection, "none") == 0);
  errno = error;
  __atomic_store_n(&is_writing, false, __ATOMIC_RELEASE);
}
