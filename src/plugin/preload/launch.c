#include "plugin/preload/launch.h"

#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/entries.h"
#include "plugin/fork_safety.h"
#include "plugin/preload.h"
#include "plugin/preload/plugins.h"

static char env_command[] = "/usr/bin/env";

/* False if it has been removed since the job was set up. */
static bool find_command(char path[PATH_MAX]) {
  char relative[2 * PATH_MAX];
  snprintf(relative, sizeof(relative), "%s/%s", plugin_folder(), PINDOWN_PLUGINS_TO_COMMAND);
  return realpath(relative, path) != NULL && access(path, X_OK) == 0;
}

static bool is_our_setting(const char* variable) {
  return strncmp(variable, "PINDOWN_", strlen("PINDOWN_")) == 0 && strchr(variable, '=') != NULL;
}

static void add_agent(const char* variable, const char* command) {
  const char* users = getenv(variable);
  char agents[2 * PATH_MAX];
  if (users != NULL && strstr(users, " run --agent --") != NULL) return;
  const int length = snprintf(agents, sizeof(agents), "%s%s%s run --agent --", users != NULL ? users : "",
                              users != NULL ? " " : "", command);
  if (length < (int)sizeof(agents)) setenv(variable, agents, 1);
}

/* Open MPI passes only its own variables to other nodes. So its launcher starts each rank through our
 * command, and each setting gets a copy under such a name, which `pindown run --agent` takes back. A job's
 * environment cannot name that agent itself: the job would not start once an upgrade had removed it. */
__attribute__((constructor)) static void forward_settings(void) {
  const char* program = program_invocation_short_name;
  char command[PATH_MAX];
  if ((fnmatch("mpi[re][ux]*", program, 0) != 0 && fnmatch("[op]rterun*", program, 0) != 0 &&
       fnmatch("oshrun*", program, 0) != 0 && strcmp(program, "prte") != 0) ||
      !is_switched_on("PINDOWN_FORWARD") || !find_command(command) || strchr(command, ' ') != NULL)
    return;
  add_agent("OMPI_MCA_orte_fork_agent", command);
  add_agent("PRTE_MCA_odls_base_exec_agent", command);
  for (size_t i = 0; environ[i] != NULL; ++i) {
    if (!is_our_setting(environ[i])) continue;
    const char* equals = strchr(environ[i], '=');
    char name[NAME_MAX];
    snprintf(name, sizeof(name), "OMPI_%.*s", (int)(equals - environ[i]), environ[i]);
    setenv(name, equals + 1, 1);
  }
}

/* False if the key is not set. No call tells whether an info is MPI_INFO_NULL, so these are the known ones.
 */
static bool get_info(const struct call* call, word info, const char* key, char value[PATH_MAX]) {
  enum { MPICHS_NULL = 0x1c000000, STANDARD_NULL = 0x130, LONGEST_VALUE = 255 };
  int (*get)(word, const char*, int, char*, int*) = pindown_function_beside(call->real, "PMPI_Info_get");
  int is_set = 0;
  return info != (word)dlsym(RTLD_DEFAULT, "ompi_mpi_info_null") &&
         info != (word)pindown_function_beside(call->real, "ompi_mpi_info_null") &&
         (uint32_t)info != MPICHS_NULL && (uint32_t)info != STANDARD_NULL && get != NULL &&
         get(info, key, LONGEST_VALUE, value, &is_set) == 0 && is_set != 0;
}

static bool is_program_in(const char* folder, size_t length, const char* program) {
  char path[PATH_MAX];
  snprintf(path, sizeof(path), "%.*s/%s", program[0] == '/' ? 0 : (int)length, folder, program);
  return access(path, X_OK) == 0;
}

/* Whether our command will find what the launcher would have. */
static bool can_be_found(const struct call* call, const char* program, word info) {
  char value[PATH_MAX];
  if (get_info(call, info, "path", value) || get_info(call, info, "ompi_preload_binary", value)) return false;
  const char* folder = get_info(call, info, "wdir", value) ? value : ".";
  if (is_program_in(folder, strlen(folder), program)) return true;
  folder = strchr(program, '/') == NULL ? getenv("PATH") : NULL;
  for (size_t length = 0; folder != NULL && *folder != '\0'; folder += length + (folder[length] == ':')) {
    length = strcspn(folder, ":");
    if (is_program_in(folder, length, program)) return true;
  }
  return false;
}

static size_t length_of(char* const* list) {
  size_t length = 0;
  while (list != NULL && list[length] != NULL) ++length;
  return length;
}

/* The arguments with which `env` starts the program under our command. Null if MPI must have the call as it
 * came: it may look elsewhere for a program that we cannot find, and the error must be its own. */
static char** wrapped(const struct call* call, char* command, char* program, char* const* arguments,
                      word info) {
  if (program == NULL || program == env_command) return NULL;
  if (!can_be_found(call, program, info)) {
    __typeof__(pindown_job_note_stock)* note = OURS(job_library, pindown_job_note_stock);
    if (note != NULL) note("Spawned ranks", "only the launcher can find their program");
    return NULL;
  }
  char* const ours[] = {command, "run", "--agent", "--", program, NULL};
  char** words = calloc(length_of(environ) + length_of(ours) + length_of(arguments) + 1, sizeof(char*));
  if (words == NULL) return NULL;
  char** next = words;
  for (char** variable = environ; *variable != NULL; ++variable) {
    if (is_our_setting(*variable)) *next++ = *variable;
  }
  for (char* const* one = ours; *one != NULL; ++one) *next++ = *one;
  while (arguments != NULL && *arguments != NULL) *next++ = *arguments++;
  return words;
}

/* On other ranks, the commands may be anything. `env` would take a path with an equals sign for a setting. */
static bool is_to_be_wrapped(const struct call* call, word root, word group, char command[PATH_MAX]) {
  int (*rank_in)(word, int*) = pindown_function_beside(call->real, "PMPI_Comm_rank");
  int rank = -1;
  return !is_disabled() && rank_in != NULL && rank_in(group, &rank) == 0 && rank == (int)root &&
         find_command(command) && strchr(command, '=') == NULL;
}

word spawn(struct call* call) {
  enum { PROGRAM, WORDS, INFO = 3, ROOT, GROUP };
  word* at = call->arguments;
  char command[PATH_MAX];
  char** words = is_to_be_wrapped(call, at[ROOT], at[GROUP], command)
                     ? wrapped(call, command, (char*)at[PROGRAM], (char**)at[WORDS], at[INFO])
                     : NULL;
  if (words != NULL) at[PROGRAM] = (word)env_command, at[WORDS] = (word)words;
  const word status = go_on(call);
  free((void*)words);
  return status;
}

word spawn_multiple(struct call* call) {
  enum { COUNT, PROGRAMS, WORDS, INFOS = 4, ROOT, GROUP };
  word* at = call->arguments;
  char command[PATH_MAX];
  const int count = (int)at[COUNT];
  if (!is_to_be_wrapped(call, at[ROOT], at[GROUP], command) || count <= 0 || at[PROGRAMS] == 0)
    return go_on(call);
  char** const their_programs = (char**)at[PROGRAMS];
  char*** const their_words = (char***)at[WORDS];
  char** programs = calloc(count, sizeof(char*));
  char*** words = calloc(count, sizeof(char**));
  static char* no_words[] = {NULL};
  const bool has_int_handles = pindown_function_beside(call->real, "MPIR_Dup_fn") != NULL; /* as MPICH has */
  const bool has_room = programs != NULL && words != NULL;
  for (int i = 0; has_room && i < count; ++i) {
    char** given = their_words != NULL ? their_words[i] : no_words;
    const word info = has_int_handles ? (word)((int*)at[INFOS])[i] : ((word*)at[INFOS])[i];
    char** ours = wrapped(call, command, their_programs[i], given, info);
    programs[i] = ours != NULL ? env_command : their_programs[i];
    words[i] = ours != NULL ? ours : given;
  }
  if (has_room) at[PROGRAMS] = (word)programs, at[WORDS] = (word)words;
  const word status = go_on(call);
  for (int i = 0; has_room && i < count; ++i) {
    if (programs[i] != their_programs[i]) free((void*)words[i]);
  }
  free((void*)programs);
  free((void*)words);
  return status;
}
