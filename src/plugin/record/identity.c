#include "plugin/record/identity.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* The value of the first of these variables that is set and not empty, or null. Spaces part the names. */
static const char* first_in(char* const* environment, const char* names) {
  for (size_t length = 0; *names != '\0'; names += length + (names[length] == ' ')) {
    length = strcspn(names, " ");
    for (char* const* entry = environment; entry != NULL && *entry != NULL; ++entry) {
      if (strncmp(*entry, names, length) == 0 && (*entry)[length] == '=' && (*entry)[length + 1] != '\0')
        return *entry + length + 1;
    }
  }
  return NULL;
}

static long number_at(const char* text, long most) {
  long number = 0;
  size_t digits = 0;
  for (; text != NULL && text[digits] >= '0' && text[digits] <= '9' && number <= most; ++digits)
    number = 10 * number + (text[digits] - '0');
  return digits != 0 && number <= most ? number : UNKNOWN_NUMBER;
}

#define NUMBER(names) number_at(first_in(environment, names), UINT32_MAX)

/* Slurm lists every node's tasks: "4(x2),3" is two nodes with four each, and one with three. */
static long slurm_tasks_here(char* const* environment) {
  const char* list = first_in(environment, "SLURM_STEP_TASKS_PER_NODE");
  for (long nodes_before = NUMBER("SLURM_NODEID"); list != NULL && nodes_before >= 0;) {
    const char* rest = list + strcspn(list, "(,");
    const long nodes = strncmp(rest, "(x", 2) == 0 ? number_at(rest + 2, UINT32_MAX) : 1;
    if (nodes_before < nodes) return number_at(list, UINT32_MAX);
    nodes_before -= nodes;
    list = strchr(list, ',');
    if (list != NULL) ++list;
  }
  return UNKNOWN_NUMBER;
}

/* Slurm comes last: mpirun starts its daemons as Slurm's tasks, and the ranks inherit their variables. */
static struct place place_in(char* const* environment) {
  const struct place launchers[] = {
      {NUMBER("OMPI_COMM_WORLD_RANK"), NUMBER("OMPI_COMM_WORLD_SIZE"), NUMBER("OMPI_COMM_WORLD_LOCAL_SIZE")},
      {NUMBER("PMI_RANK PMI_ID"), NUMBER("PMI_SIZE"), NUMBER("MPI_LOCALNRANKS")}, /* Hydra */
      {NUMBER("MV2_COMM_WORLD_RANK"), NUMBER("MV2_COMM_WORLD_SIZE"), NUMBER("MV2_COMM_WORLD_LOCAL_SIZE")},
      {NUMBER("PALS_RANKID"), NUMBER("PMI_SIZE"), NUMBER("PALS_LOCAL_SIZE PMI_LOCAL_SIZE")}};
  for (size_t i = 0; i < sizeof(launchers) / sizeof(*launchers); ++i) {
    if (launchers[i].rank >= 0 && launchers[i].local_ranks >= 0) return launchers[i];
  }
  /* Flux does not say how many are here. It spreads them evenly unless it is told otherwise. */
  const struct place flux = {NUMBER("FLUX_TASK_RANK"), NUMBER("FLUX_JOB_SIZE"), UNKNOWN_NUMBER};
  const long nodes = NUMBER("FLUX_JOB_NNODES") > 0 ? NUMBER("FLUX_JOB_NNODES") : 1;
  if (flux.rank >= 0 && flux.ranks >= 0)
    return (struct place){flux.rank, flux.ranks, (flux.ranks + nodes - 1) / nodes};

  const char* launch = first_in(environment, "PMIX_NAMESPACE");
  if ((launch == NULL || strncmp(launch, "slurm", 5) == 0) && NUMBER("SLURM_STEP_NUM_TASKS") >= 0)
    return (struct place){NUMBER("SLURM_PROCID"), NUMBER("SLURM_STEP_NUM_TASKS"),
                          slurm_tasks_here(environment)};
  return (struct place){NUMBER("OMPI_COMM_WORLD_RANK PMIX_RANK PALS_RANKID"), NUMBER("OMPI_COMM_WORLD_SIZE"),
                        UNKNOWN_NUMBER};
}

/* Under Hydra, only the ranks on some nodes may have inherited a step of Slurm's. */
static const char* launch_in(char* const* environment) {
  const char* launch = first_in(environment, "PMIX_NAMESPACE");
  if (launch != NULL && strncmp(launch, "slurm", 5) != 0) return launch;
  if (first_in(environment, "MPI_LOCALNRANKS MV2_COMM_WORLD_RANK") != NULL) return NULL;
  return first_in(environment, "FLUX_JOB_ID SLURM_STEP_ID PALS_APID");
}

static void copy(char* to, size_t size, const char* text) {
  snprintf(to, size, "%s", text != NULL ? text : "");
}

/* To look the user up could load libraries into the job, and ask a directory server from every rank. */
struct identity identity_in(char* const* environment) {
  struct identity who = {.place = place_in(environment)};
  copy(who.job, sizeof(who.job),
       first_in(environment, "SLURM_JOB_ID PBS_JOBID LSB_JOBID PJM_JOBID OAR_JOB_ID FLUX_JOB_ID"));
  copy(who.launch, sizeof(who.launch), launch_in(environment));
  copy(who.user, sizeof(who.user), first_in(environment, "SLURM_JOB_USER USER LOGNAME"));
  if (who.user[0] == '\0') snprintf(who.user, sizeof(who.user), "%u", geteuid());
  gethostname(who.host, sizeof(who.host) - 1);
  return who;
}

static long long time_by(clockid_t clock) {
  struct timespec time = {0, 0};
  clock_gettime(clock, &time);
  return time.tv_sec * 1000LL + time.tv_nsec / 1000000;
}

long long time_now(void) { return time_by(CLOCK_REALTIME); }

/* It is the twentieth field after the name. */
long ticks_at_process_start(void) {
  char text[1024] = "";
  const int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
  const char* field = file >= 0 && read(file, text, sizeof(text) - 1) > 0 ? strrchr(text, ')') : NULL;
  if (file >= 0) close(file);
  for (int count = 0; field != NULL && count < 20; ++count) field = strchr(field + 1, ' ');
  return number_at(field != NULL ? field + 1 : NULL, INT64_MAX / 10000);
}

long long time_of_process_start(void) {
  const long ticks = ticks_at_process_start();
  const long long age = time_by(CLOCK_BOOTTIME) - ticks * 1000 / sysconf(_SC_CLK_TCK);
  return time_now() - (ticks >= 0 && age >= 0 ? age : 0);
}
