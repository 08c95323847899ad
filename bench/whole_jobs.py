"""Runs whole MPI jobs of two ranks, stock and under pindown, and measures each from outside."""
import os
import subprocess
import time
from pathlib import Path

import report

BUILD = Path(__file__).resolve().parents[1] / "build/default"
INPUTS = Path(__file__).resolve().parent / "jobs"
GRADIENTS = Path(__file__).resolve().parents[1] / "examples/gradients.py"
PYTHON = "/usr/bin/python3"

JOBS: dict[str, list[str | Path]] = {
    "NumPy, 1 MiB": [PYTHON, GRADIENTS],
    "NumPy, 64 MiB": [PYTHON, GRADIENTS, "64", "12"],
    "Fortran": ["./diffusion"],
    "MPI_Allreduce": ["./allreduce"],
    "mpi4py-fft": [PYTHON, INPUTS / "fft.py"],
    "PETSc": [PYTHON, INPUTS / "poisson.py"],
    "GPAW": [PYTHON, INPUTS / "water.py"],
    "Quantum ESPRESSO": ["pw.x", "-in", INPUTS / "silicon.espresso"],
    "LAMMPS": ["lmp", "-in", INPUTS / "melt.lammps"],
    "GROMACS": ["gmx_mpi", "-nobackup", "mdrun", "-ntomp", "1", "-notunepme"],
    "HPC Challenge": ["hpcc"],
}
TRANSPORTS = {
    "shared memory": {"OMPI_MCA_btl": "self,vader"},
    # Open MPI's own RDMA transport, on loopback sockets.
    "card": {"OMPI_MCA_btl": "self,ofi", "OMPI_MCA_btl_ofi_mode": "2", "FI_PROVIDER": "net", "FI_NET_IFACE": "lo",
             "OMPI_MCA_opal_common_ofi_provider_include": "net", "OMPI_MCA_osc": "rdma",
             "LD_PRELOAD": str(BUILD / "bench/libompi_card.so")},
}
ALWAYS = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_ALLOW_RUN_AS_ROOT": "1",
          "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1",
          "PETSC_DIR": str(next(Path("/usr/lib/petscdir").glob("*/*-real"), ""))}
NO_TRIMMING = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
# What each peer's ranks run under.
PEERS: dict[str, list[str | Path]] = {
    "pindown": [BUILD / "bin/pindown", "run", "--"],
    "stock": [],
    "stock, no trimming": ["env", *map("=".join, NO_TRIMMING.items())],
}

Trace = list[tuple[int, int]]


def prepare(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    subprocess.run(INPUTS / "prepare", cwd=folder, check=True)


def run(job: str, transport: str, peer: str, folder: Path) -> tuple[dict[str, float], Trace]:
    """Faults and registrations are the sums over the ranks. The peak and the trace are the largest rank's."""
    for old in folder.glob("requests.*"):
        old.unlink()
    settings = {**TRANSPORTS[transport], "BENCH_FOLDER": str(folder)}
    command = ["mpirun", "-n", "2", *(word for pair in settings.items() for word in ("-x", "=".join(pair))),
               *PEERS[peer], *JOBS[job]]
    start = time.perf_counter_ns()
    with (folder / "output").open("w") as output, subprocess.Popen(
            command, cwd=folder, env={**os.environ, **ALWAYS}, stdout=output, stderr=output) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
    measures = {"ns": time.perf_counter_ns() - start, "faults": usage.ru_minflt, "peak_mib": usage.ru_maxrss / 1024}
    if status != 0:
        raise SystemExit(f"{job} failed, and {folder / 'output'} says why")
    ranks = [[int(word) for word in path.read_text().split()] for path in folder.glob("requests.*")]
    if ranks:
        measures["pins"] = sum(numbers[0] for numbers in ranks)
    longest: list[int] = max(ranks, key=len, default=[])
    return measures, list(zip(longest[1::2], longest[2::2]))


def run_round(samples: report.Samples, folder: Path) -> None:
    """A job's first run reads its files, and does not count. The peers take turns to go first."""
    peers = list(PEERS)
    for job in JOBS:
        for transport in TRANSPORTS:
            turn = len(samples[f"{job}, {transport}", "ns", "pindown"])
            if turn == 0 and transport == "shared memory":
                run(job, transport, "stock", folder)
            for peer in peers[turn % len(peers):] + peers[:turn % len(peers)]:
                for unit, value in run(job, transport, peer, folder)[0].items():
                    samples[f"{job}, {transport}", unit, peer].append(value)
