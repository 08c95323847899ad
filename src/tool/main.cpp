// The command line of `pindown`.
#include <pindown/pindown.h>

#include <CLI/CLI.hpp>

#include "tool/commands.hpp"
#include "tool/output.hpp"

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
      sub->add_option("--stats", arguments.stats_folder, "Leave each process's statistics in this folder")
          ->type_name("DIR")
          ->check(
              [](const std::string& folder) { return folder.empty() ? "the folder's name is empty" : ""; });
    };

    CLI::App* sub = add("run", "Start a program with the plugins in place", run, false);
    add_stats(sub);
    sub->add_flag_callback(
        "--verbs", [] { setenv("PINDOWN_VERBS", "yes", 1); },
        "Cache the program's own calls of ibv_reg_mr; a remote key then outlives ibv_dereg_mr");
    sub->add_flag("--agent", arguments.agent)->group("");  // for the variables that `env` prints
    // CLI11 would split an argument in brackets into several, so the command does not pass through it.
    sub->prefix_command()->footer(
        "Give the program after the options:  pindown run [OPTION...] -- COMMAND [ARGUMENT...]");

    sub = add("env", "Print the settings that `run` makes", env, true);
    add_stats(sub);
    sub->add_option("--shell", arguments.shell, "The syntax to print")
        ->transform(CLI::IsMember({"sh", "csh", "modulefile"}, CLI::ignore_case))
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
    sub->footer("Give the launcher after the options:  pindown check --mpi -- mpirun -n 2");
    add("bench", "Measure what registration costs here, and when caching pays", bench, true);
    add("stat", "Sum a job's statistics, and say what to change", pindown::tool::stat, true)
        ->add_option("DIR", arguments.stats_folder, "The folder that was given to --stats")
        ->required();

    sub = add("top", "Show your running ranks, live", top, true);
    sub->add_option("-d,--delay", arguments.seconds, "Seconds between updates")
        ->check([](const std::string& text) {
          return CLI::Number(text).empty() ? "" : "give a number of seconds, with no unit";
        })
        ->check(CLI::Range(0.01, 86400.0))
        ->capture_default_str();
    sub->add_option("-n,--count", arguments.count, "Stop after this many updates");

    char** const end = argv + argc;
    const bool takes_a_command =
        trouble == kCannotLaunch || (argc > 1 && std::string_view(argv[1]) == "check");
    char** const dashes = takes_a_command ? std::find(argv, end, std::string_view("--")) : end;
    try {
      app.parse(static_cast<int>(dashes - argv), argv);
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? kFine : trouble;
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
    complain(error.what());
    return trouble;
  }
}
