// The subcommands of `pindown`. Each returns its exit status, or throws if it cannot do its work.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace pindown::tool {

enum Status : int {
  kFine = 0,
  kFindings = 1,  // the command worked, and found something wrong
  kTrouble = 2,   // it could not do its work
  kNotKnown = 3,  // it found nothing wrong, but could not see enough to say that all is well
  // These are for `run`, whose other statuses are the program's.
  kCannotLaunch = 125,
  kCannotExecute = 126,
  kNotFound = 127,
};

struct Arguments {
  bool json = false;
  bool mpi = false;
  bool gpu = false;
  bool quick = false;
  bool prometheus = false;
  bool agent = false;
  bool no_spawn = false;
  unsigned timeout = 300;
  std::string mpicc = "mpicc";
  std::string stats_folder;
  std::string shell = "sh";
  std::vector<std::string> command;
  std::vector<std::string> monitors;
  double seconds = 1;
  unsigned count = 0;

  // What `stat` reads, and which jobs it shows.
  std::vector<std::string> paths;
  std::optional<std::string> since;
  std::optional<std::string> until;
  std::vector<std::string> protections;
  bool unprotected = false;
  std::vector<std::string> jobs;
  std::vector<std::string> users;
};

int run(const Arguments& arguments);
int env(const Arguments& arguments);
int info(const Arguments& arguments);
int check_freshness(const Arguments& arguments);
int check_quickly(const Arguments& arguments);
int check_mpi(const Arguments& arguments);
int bench(const Arguments& arguments);
int stat(const Arguments& arguments);
int top(const Arguments& arguments);

}  // namespace pindown::tool
