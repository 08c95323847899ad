"""Runs the benchmarks of each peer in turn, round after round, and writes results.json and plots."""
import argparse
import json
import os
import platform
import re
import subprocess
import sys
from collections import defaultdict
from ctypes.util import find_library
from dataclasses import dataclass, field
from pathlib import Path

import replay
import report
import whole_jobs

BUILD = whole_jobs.BUILD
PINDOWN = BUILD / "bin/pindown"
CONDA_UCX = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "pindown/conda/ucx-1.22/lib"
COUNTERS = ("p50_ns", "p99_ns", "p999_ns", "bytes_a_region", "bytes", "pins", "mib_pinned", "hit_rate", "pin_ns",
            "unpin_ns", "instructions")


@dataclass
class Peer:
    name: str
    program: str
    env: dict[str, str] = field(default_factory=dict)
    prefix: tuple[str, ...] = ()  # a command to run it under
    only: str = ""  # a filter in place of the group's


PLUGINS = (str(PINDOWN), "run", "--")
NO_QUERIES = (str(BUILD / "test/forbid"), "PROCMAP_QUERY")
ALONE = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self", "OMPI_MCA_ess_singleton_isolated": "1", "UCX_TLS": "self"}
NEW_UCX = {**ALONE, "LD_LIBRARY_PATH": str(CONDA_UCX)}
OURS, UCX, OLD_UCX = Peer("pindown", "pindown"), Peer("UCX 1.22", "ucx_conda"), Peer("UCX 1.13", "ucx_system")
GRDMA, NO_CACHE = Peer("grdma", "ompi", ALONE), Peer("no cache", "no_cache")
CALLED = Peer("pindown, called", "pindown_called", only="^hit/")
FABRIC = [Peer("libfabric 1.17", "fabric"), Peer("libfabric, our monitor", "fabric", {"BENCH_IMPORT": "1"})]
MONITORS = [Peer(name, "pindown", {"PINDOWN_MONITOR": name}) for name in ("module", "hybrid", "strict", "uffd",
                                                                          "hooks")]
LOADED = {name: found for name, library in (("C", "m"), ("Open MPI", "mpi"), ("LLVM", "LLVM-14"),
                                            ("NumPy", f"python3.{sys.version_info.minor}"))
          if (found := find_library(library))}

# Each group's filter, its peers, and the share of the rounds that it gets.
GROUPS: dict[str, tuple[str, list[Peer], float]] = {
    "hits": ("^hit/(1|10+)/|^hit_",
             [OURS, CALLED, UCX, OLD_UCX, *FABRIC, GRDMA, Peer("pindown as grdma", "ompi", ALONE, PLUGINS, "^hit/"),
              Peer("UCP inlined", "ucp", NEW_UCX, only="^hit")], 2),
    "placements": ("^placed|^sized_hit", [OURS], 2),
    "cycles": ("^map_touch|^miss/1000/|^evict|^tax_purge/1", [OURS, UCX, *FABRIC, NO_CACHE], 5),
    "regions": ("^(miss|invalidate|memory|sized|array|crowded)",
                [OURS, UCX, OLD_UCX, GRDMA, Peer("as before 6.11", "pindown", only="^crowded", prefix=NO_QUERIES)],
                0.3),
    "server": (".", [Peer(sender, "server", {"BENCH_SENDER": sender}) for sender in ("pindown", "pin", "copy")], 2),
    "tax": ("^tax|^hit/1000/real_time$", [NO_CACHE, *MONITORS, UCX], 0.5),
    "workloads": ("^work", [OURS, UCX, OLD_UCX, GRDMA, NO_CACHE], 0.3),
    # Each is in a process of its own, since glibc's thresholds depend on what has gone before.
    **{name: (f"^{name}/", [Peer("pindown", "pindown", prefix=PLUGINS), UCX,
                            Peer("UCX 1.22, no trimming", "ucx_conda", whole_jobs.NO_TRIMMING)], 1)
       for name in ("temporaries/256/0", "temporaries/4096/0", "temporaries/4096/25", "temporaries/4096/75",
                    "temporaries/65536/0", "temporaries/65536/25")},
    "malloc": ("^small_alloc", [Peer("pindown", "pindown", prefix=PLUGINS), Peer("glibc alone", "pindown")], 2),
    # These differ by less than a noisy machine does, so they need many rounds.
    "ucp": ("^ucp", [Peer("UCX 1.22", "ucp", NEW_UCX),
                     Peer("1.22, no cache", "ucp", {**NEW_UCX, "UCX_RCACHE_ENABLE": "n"}),
                     Peer("pindown on 1.22", "ucp", {**NEW_UCX, "PINDOWN_UCX_SELF": "yes"}, PLUGINS),
                     Peer("guard on 1.22", "ucp", {**NEW_UCX, "PINDOWN_UCX": "guard"}, PLUGINS),
                     Peer("UCX 1.13", "ucp", ALONE),
                     Peer("pindown on 1.13", "ucp", {**ALONE, "PINDOWN_UCX_SELF": "yes"}, PLUGINS)], 5),
    "pressure": (".", [Peer("pindown", "pressure")], 0.3),
    "start": (".", [Peer(name, "start_up", {**ALONE, "BENCH_LOAD": library}) for name, library in LOADED.items()], 1),
    "pins": (".", [Peer("backend", "pin_cost")], 0.3),
}
# Those that run other programs: each has the function for a round, and its share.
JOB_GROUPS = {"jobs": (whole_jobs.run_round, 0.5), "eviction": (replay.run_round, 0)}
NAMES = [*dict.fromkeys(name.split("/")[0] for name in GROUPS), *JOB_GROUPS]


def why_missing(peer: Peer) -> str:
    if not (BUILD / f"bench/bench_{peer.program}").exists() or not Path(peer.env.get("LD_LIBRARY_PATH", "/")).exists():
        return "it is not installed"
    info = json.loads(subprocess.run([PINDOWN, "info", "--json"], capture_output=True).stdout)
    return str(info["monitors"][peer.env.get("PINDOWN_MONITOR", "none")]["problem"] or "")


def processor() -> str:
    """With its family and model, since a virtual machine may have a name as vague as "AMD EPYC"."""
    lines = subprocess.check_output("lscpu", text=True, env={"LC_ALL": "C"})
    facts = dict(re.findall(r"^(Model name|CPU family|Model):\s*(.*)", lines, re.M))
    return ", ".join([facts.pop("Model name", platform.machine()), *(" ".join(fact) for fact in facts.items())])


def run_once(peer: Peer, pattern: str, samples: report.Samples, count_instructions: bool) -> None:
    command = [str(BUILD / f"bench/bench_{peer.program}"), f"--benchmark_filter={peer.only or pattern}",
               "--benchmark_format=json", "--benchmark_min_time=0.08"]
    counting = {"BENCH_INSTRUCTIONS": "1"} if count_instructions else {}
    output = subprocess.check_output([*peer.prefix, *command], env={**os.environ, **peer.env, **counting})
    for result in json.loads(output)["benchmarks"]:
        if result.get("error_occurred"):
            continue
        name = re.sub(r"/(real_time|manual_time|iterations:\d+|threads:1)", "", result["name"])
        # Google Benchmark divides the time by all threads' iterations. We want what each thread waits.
        samples[name, "ns", peer.name].append(result["real_time"] * result["threads"])
        for counter in set(COUNTERS) & result.keys():
            samples[name, counter, peer.name].append(result[counter])


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=9, metavar="N",
                        help="which each group scales by its share (default: 9)")
    parser.add_argument("--out", type=Path, default=BUILD.parent / "bench", help="default: build/bench")
    parser.add_argument("groups", nargs="*", metavar="GROUP", choices=[*NAMES, []], help=", ".join(NAMES))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    groups, skipped = {}, {}
    chosen = arguments.groups or NAMES
    for group in (name for name in GROUPS if name.split("/")[0] in chosen):
        pattern, peers, share = GROUPS[group]
        for peer in peers:
            if why := why_missing(peer):
                skipped[peer.name] = why
                print(f"{group}: skipping {peer.name}: {why}", file=sys.stderr)
        samples: report.Samples = defaultdict(list)
        rounds = max(round(arguments.rounds * share), 1)
        for turn in range(rounds):
            for peer in (peer for peer in peers if peer.name not in skipped):
                print(f"{group}: round {turn + 1} of {rounds}: {peer.name}", file=sys.stderr)
                run_once(peer, pattern, samples, count_instructions=turn == 0)
        groups[group] = report.summarise(samples)
        print(f"\n{report.table(groups[group])}\n", flush=True)
    for group in (name for name in JOB_GROUPS if name in chosen):
        run_round, share = JOB_GROUPS[group]
        folder = arguments.out.resolve() / "jobs"
        whole_jobs.prepare(folder)
        samples = defaultdict(list)
        for turn in range(max(round(arguments.rounds * share), 1)):
            print(f"{group}: round {turn + 1}", file=sys.stderr)
            run_round(samples, folder)
        groups[group] = report.summarise(samples)
        print(f"\n{report.table(groups[group])}\n", flush=True)

    results = {"format": "pindown-benchmarks", "version": 1, "kernel": platform.release(), "cores": os.cpu_count(),
               "processor": processor(), "groups": groups, "skipped": skipped}
    if "pins" in groups:
        results["fits"] = fits = report.fit_pin_costs(groups["pins"])
        for name, fit in fits.items():
            print(f"{name}: {fit['fixed_ns']:.0f} ns, and {fit['page_ns']:.1f} ns more for each 4 KiB")
        results["break_even"] = json.loads(subprocess.check_output([PINDOWN, "bench", "--json"]))
    (arguments.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    report.plot_all(groups, arguments.out)
    print(f"The results and plots are in {arguments.out}.")


if __name__ == "__main__":
    main()
