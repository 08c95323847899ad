#include "plugin/record/record_file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* False if there is no room. */
static bool append(char path[PATH_MAX], const char* text, size_t length) {
  const size_t used = strlen(path);
  return snprintf(path + used, PATH_MAX - used, "%.*s", (int)length, text) < (int)(PATH_MAX - used);
}

/* So that it is one plain part of a path. */
static void make_plain(char* name) {
  for (char* at = name; *at != '\0'; ++at) {
    if ((unsigned char)*at < ' ' || *at == '/' || (*at == '.' && at == name)) *at = '_';
  }
}

/* Null if the letter stands for nothing. */
static const char* value_of(char letter, const struct identity* who) {
  if (letter == 'j') return who->job[0] != '\0' ? who->job : who->launch[0] != '\0' ? who->launch : "no-job";
  return letter == 'u' ? who->user : letter == 'h' ? who->host : NULL;
}

/* -1 if there is no such file. Before 2.33, glibc exports no stat. */
static long owner_of(const char* path, int flags) {
  struct stat status;
  return syscall(SYS_newfstatat, AT_FDCWD, path, &status, flags) == 0 ? (long)status.st_uid : -1;
}

int make_record_folder(struct record_file* file, const char* pattern, const struct identity* who) {
  const char* const spaces = " \t\r\n";
  pattern += strspn(pattern, spaces);
  const char* end = pattern + strlen(pattern);
  while (end != pattern && strchr(spaces, end[-1]) != NULL) --end;
  char path[PATH_MAX] = "";
  if (*pattern != '/' && getcwd(path, sizeof(path)) == NULL) return errno;

  bool is_filled_in = false;
  for (const char* next = pattern; next < end; ++next) {
    const size_t above = strlen(path);
    const long owner_above = owner_of(above != 0 ? path : "/", 0);
    bool fits = append(path, "/", *next != '/');
    for (; next < end && *next != '/'; ++next) {
      const char* value = *next == '%' ? value_of(next[1], who) : NULL;
      const size_t used = strlen(path);
      fits = fits && (value != NULL ? append(path, value, strlen(value)) : append(path, next, 1));
      if (value != NULL) make_plain(path + used), is_filled_in = true;
      if (value != NULL || strncmp(next, "%%", 2) == 0) ++next;
    }
    if (!fits) return ENAMETOOLONG;
    if (strlen(path) == above) continue;
    if (owner_of(path, AT_SYMLINK_NOFOLLOW) < 0 && mkdir(path, is_filled_in ? 0700 : 0777) != 0 &&
        errno != EEXIST)
      return errno;
    const long owner = owner_of(path, AT_SYMLINK_NOFOLLOW);
    if (is_filled_in && owner != geteuid() && owner != 0 && owner != owner_above) {
      path[above] = '\0';
      break;
    }
  }
  snprintf(file->folder, sizeof(file->folder), "%s", path[0] != '\0' ? path : "/");
  return 0;
}

int write_without_signals(int descriptor, const char* text) {
  sigset_t raised;
  sigset_t before;
  sigemptyset(&raised);
  sigaddset(&raised, SIGPIPE);
  sigaddset(&raised, SIGXFSZ);
  sigprocmask(SIG_BLOCK, &raised, &before);
  int error = 0;
  while (*text != '\0' && error == 0) {
    const ssize_t written = write(descriptor, text, strlen(text));
    if (written > 0) text += written;
    if (written <= 0) error = written < 0 ? errno : EIO;
  }
  if (error == EPIPE || error == EFBIG) sigtimedwait(&raised, NULL, &(struct timespec){0, 0});
  sigprocmask(SIG_SETMASK, &before, NULL);
  return error;
}

/* A rank may learn its number late, and its file then gets a new name. */
int write_record(struct record_file* file, const struct identity* who, const char* text, bool is_lasting) {
  char name[sizeof(file->name)] = "";
  const int used = who->place.rank >= 0 ? snprintf(name, sizeof(name), "rank%ld-", who->place.rank) : 0;
  snprintf(name + used, sizeof(name) - used, "%s-%d-%ld.json", who->host, getpid(), ticks_at_process_start());
  make_plain(name);
  if (is_lasting && file->image == 0) {
    file->image = time_now();
    if (file->name[0] == '\0') memcpy(file->name, name, sizeof(name)); /* an earlier program's, which goes */
  }
  if (file->image != 0) {
    const size_t stem = strlen(name) - strlen(".json");
    snprintf(name + stem, sizeof(name) - stem, "-%llx.json", file->image);
  }
  char draft[sizeof(name) + sizeof(".part")];
  snprintf(draft, sizeof(draft), "%s.part", name);

  const int folder = open(file->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return errno;
  const int descriptor = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  int error = descriptor < 0 ? errno : write_without_signals(descriptor, text);
  if (descriptor >= 0 && close(descriptor) != 0 && error == 0) error = errno;
  if (error == 0 && renameat(folder, draft, folder, name) != 0) error = errno;
  if (error != 0 && descriptor >= 0) unlinkat(folder, draft, 0);
  if (error == 0 && file->name[0] != '\0' && strcmp(file->name, name) != 0) unlinkat(folder, file->name, 0);
  if (error == 0) memcpy(file->name, name, sizeof(name));
  close(folder);
  return error;
}
