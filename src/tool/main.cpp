// The command line of `pindown`.
#include <pindown/pindown.h>

#include <CLI/CLI.hpp>
#include <boost/algorithm/string.hpp>
#include <filesystem>

#include "plugin/job/protection.hpp"
#include "tool/commands.hpp"
#include "tool/output.hpp"

namespace {

std::string tidy(const std::string& word) { return boost::to_lower_copy(boost::trim_copy(word)); }

}  // namespace

int main(int argc, char** argv) {
  using namespace pindown::tool;
  Status trouble = argc > 1 && std::string_view(argv[1]) == "run" ? kCannotLaunch : kTrouble;
  try {
    CLI::App app("A registration cache for RDMA and MPI whose hits are never stale.", "pindown");
    app.set_version_flag("--version", std::string("pindown ") + pindown_version());
    app.require_subcommand(0, 1);
    Arguments arguments;
    int (*chosen)(const Arguments&) = nullptr;
    const auto add = [&](const char* name, const char* help, int (*command)(const Arguments&), bool reports) {
      CLI::App* sub = app.add_subcommand(name, help)->callback([&chosen, command] { chosen = command; });
      if (reports) sub->add_flag("--json", arguments.json, "Print JSON");
      return sub;
    };
    const auto add_stats = [&](CLI::App* sub) {
      sub->add_option("--stats", arguments.stats_folder,
                      "Leave each process's statistics in this folder, where %j is the job, %u the user and "
                      "%h the host")
          ->type_name("DIR")
          ->check(
              [](const std::string& folder) { return folder.empty() ? "the folder's name is empty" : ""; });
    };

    CLI::App* sub = add("run", "Start a program with the plugins in place", run, false);
    add_stats(sub);
    sub->add_flag_callback(
        "--verbs", [] { setenv("PINDOWN_VERBS", "yes", 1); },
        "Cache the program's own calls of ibv_reg_mr; a remote key then outlives ibv_dereg_mr");
    sub->add_flag_callback(
        "--profile", [] { setenv("PINDOWN_PROFILE", "yes", 1); },
        "Add to the statistics the calls that cause the most registration");
    sub->add_flag("--agent", arguments.agent)->group("");  // for the variables that `env` prints
    // CLI11 would split an argument in brackets into several, so the command does not pass through it.
    sub->prefix_command()->footer(
        "Give the program after the options:  pindown run [OPTION...] -- COMMAND [ARGUMENT...]");

    sub = add("env", "Print the settings that `run` makes", env, true);
    add_stats(sub);
    const std::map<std::string, std::string> syntaxes{{"sh", "sh"},          {"ash", "sh"},
                                                      {"bash", "sh"},        {"dash", "sh"},
                                                      {"ksh", "sh"},         {"zsh", "sh"},
                                                      {"csh", "csh"},        {"tcsh", "csh"},
                                                      {"fish", "fish"},      {"modulefile", "modulefile"},
                                                      {"tcl", "modulefile"}, {"lua", "lua"},
                                                      {"lmod", "lua"}};
    sub->add_option("--shell", arguments.shell,
                    "The syntax: sh, bash, zsh, ksh, csh, tcsh, fish, modulefile or lua")
        ->transform([&](const std::string& shell) {
          const auto found = syntaxes.find(std::filesystem::path(tidy(shell)).filename());
          if (found == syntaxes.end())
            throw CLI::ValidationError("give sh, bash, zsh, ksh, csh, tcsh, fish, modulefile or lua");
          return found->second;
        })
        ->capture_default_str();

    add("info", "Show what works on this machine, and how to mend what does not", info, true);
    sub = add("check", "Change pages in every way under each monitor, and look for stale bytes",
              check_freshness, true);
    CLI::Option* mpi =
        sub->add_flag("--mpi", arguments.mpi, "Compare a small MPI job with and without pindown instead");
    sub->add_option("--monitor", arguments.monitors, "Only these monitors")->delimiter(',')->excludes(mpi);
    sub->add_option("--mpicc", arguments.mpicc, "The compiler for that job")
        ->capture_default_str()
        ->needs(mpi);
    sub->add_option("--timeout", arguments.timeout, "Seconds after which each of its runs is ended")
        ->check(CLI::Range(1U, 86400U))
        ->capture_default_str()
        ->needs(mpi);
    sub->add_flag("--no-spawn", arguments.no_spawn, "Leave out the runs that call MPI_Comm_spawn")
        ->needs(mpi);
    sub->add_flag("--gpu", arguments.gpu, "Check only the GPU; with --mpi, send from CUDA memory too")
        ->excludes("--monitor");
    sub->add_flag("--quick", arguments.quick, "Say in one line whether this node can protect a job")
        ->excludes(mpi)
        ->excludes("--monitor")
        ->excludes("--gpu");
    sub->footer("Give the launcher after the options:  pindown check --mpi -- mpirun -n 2");
    add("bench", "Measure what registration costs here, and when caching pays", bench, true);

    sub = add("stat", "Report on jobs from their statistics, and say what to change", pindown::tool::stat,
              true);
    sub->add_option("PATH", arguments.paths,
                    "Files, or folders with all that is beneath them (default: PINDOWN_STATS)");
    sub->add_option("--since", arguments.since,
                    "Only jobs that ran after a date, or within a span such as 7d")
        ->type_name("TIME");
    sub->add_option("--until", arguments.until, "Only jobs that ran before then")->type_name("TIME");
    const auto add_list = [&](const char* name, std::vector<std::string>& list, const char* help) {
      return sub->add_option(name, list, help)->delimiter(',')->allow_extra_args(false);
    };
    add_list("--protection", arguments.protections, "Only jobs with these levels")
        ->transform(CLI::IsMember(std::vector<std::string>(pindown::job::kProtectionNames.begin(),
                                                           pindown::job::kProtectionNames.end()),
                                  [](const std::string& level) {
                                    return boost::replace_all_copy(
                                        boost::replace_all_copy(tidy(level), "_", "-"), " ", "-");
                                  }));
    sub->add_flag("--unprotected", arguments.unprotected,
                  "Only jobs whose level is none, opted-out or partial");
    add_list("--job", arguments.jobs, "Only these jobs, each in full");
    add_list("--user", arguments.users, "Only these users' jobs");

    sub = add("top", "Show this node's ranks, their protection and their pinned memory", top, true);
    sub->add_option("-d,--delay", arguments.seconds, "Seconds between updates")
        ->check([](const std::string& text) {
          const double seconds = CLI::Number(text).empty() ? std::strtod(text.c_str(), nullptr) : 0;
          return seconds >= 0.01 && seconds <= 86400
                     ? ""
                     : "give a number of seconds from 0.01 to 86400, with no unit";
        })
        ->capture_default_str();
    sub->add_option("-n,--count", arguments.count, "Stop after this many updates");
    sub->add_flag("--prometheus", arguments.prometheus, "Print once, in Prometheus's text format")
        ->excludes("--json")
        ->excludes("--count");

    char** const end = argv + argc;
    const bool takes_a_command =
        trouble == kCannotLaunch || (argc > 1 && std::string_view(argv[1]) == "check");
    char** const dashes = takes_a_command ? std::find(argv, end, std::string_view("--")) : end;
    try {
      app.parse(static_cast<int>(dashes - argv), argv);
    } catch (const CLI::ParseError& error) {
      std::ostringstream complaint;
      const bool was_a_request = app.exit(error, std::cout, complaint) == 0;
      std::cerr << printable(complaint.str(), "\n");
      return was_a_request ? kFine : trouble;
    }
    if (chosen == nullptr) {
      std::cerr << app.help();
      return trouble;
    }
    // Without dashes of ours, the command begins at the first word that is no option.
    const size_t unparsed = app.remaining_size(true);
    arguments.command.assign(unparsed == 0 && dashes != end ? dashes + 1 : dashes - unparsed, end);
    const int status = chosen(arguments);
    if (!std::cout.flush()) throw std::runtime_error("cannot write the output");
    return status;
  } catch (const std::exception& error) {
    warn(error.what());
    return trouble;
  }
}
