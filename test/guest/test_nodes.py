"""One job on two nodes. `pair` runs the tests on node1, and `serve` on node2. Both see /shared."""
import json
import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

from common import CONDA, PINDOWN, ROOT, Case, mca
from test_mpi import STALENESS, UCX_PML

SHARED = Path("/shared")
SLURM_CONF = """ClusterName=pair
SlurmctldHost=node1
SlurmUser=root
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurmd
ProctrackType=proctrack/linuxproc
MessageTimeout=100
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=node[1-2] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def start_slurm(*daemons):
    subprocess.run(["cp", "-a", CONDA.parent / "slurm/usr", "/"], check=True)
    for name in ("slurmctld", "slurmd", "slurmstepd"):  # as the packages' scripts would
        Path("/usr/sbin", name).unlink(missing_ok=True)
        Path("/usr/sbin", name).symlink_to(f"{name}-wlm")
    for folder in ("/etc/slurm", "/etc/munge", "/run/munge", "/run/slurm", "/run/slurmd", "/var/lib/munge",
                   "/var/log/munge"):
        os.makedirs(folder, exist_ok=True)
    Path("/etc/slurm/slurm.conf").write_text(SLURM_CONF)
    Path("/etc/slurm/cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # it then looks for no mount
    Path("/etc/munge/munge.key").write_text("a key for two guests with no network" * 2)
    for command in (["munged", "--force"], *([daemon] for daemon in daemons)):
        subprocess.run(command, check=True)


def serve():
    """Stands for sshd: each connection's line is a command, which gets a bare environment."""
    start_slurm("slurmd")
    with socket.create_server(("node2", 2222)) as server:
        server.settimeout(1)
        (SHARED / "ready").touch()
        while not (SHARED / "done").exists():
            try:
                with server.accept()[0] as link:
                    subprocess.run(link.makefile().readline(), shell=True, stdout=link, stderr=link,
                                   env={"PATH": os.environ["PATH"], "HOME": "/root"})
            except TimeoutError:
                pass


def ssh(host, *command):
    with socket.create_connection((host, 2222)) as link:
        link.sendall(f"{' '.join(command)}\n".encode())
        sys.stderr.write(link.makefile().read())


class TwoNodes(Case):
    @classmethod
    def setUpClass(cls):
        deadline = time.monotonic() + 300
        while not (SHARED / "ready").exists():
            assert time.monotonic() < deadline, "node2 did not come up"
            time.sleep(1)
        agent = SHARED / "agent"
        agent.write_text(f'#!/bin/sh\ncd {ROOT} && exec python3 -m test_nodes ssh "$@"\n')
        agent.chmod(0o755)

    def assert_served(self, script, stats, **env):
        done = self.call("bash", "-c", script, env=env, cwd=SHARED)
        self.assertIn("discard: 0 wrong of 36", done.stdout, done.stderr)
        self.assertNotIn("pindown", done.stderr)
        print(f"\n{self.call(PINDOWN, 'stat', stats).stdout}")
        ranks = [json.loads(path.read_text()) for path in sorted(stats.glob("rank*"))]
        self.assertEqual([(rank["rank"], rank["host"], rank["local_ranks"], rank["max_bytes"]) for rank in ranks],
                         [(0, "node1", 1, 64 << 20), (1, "node2", 1, 64 << 20)])
        summed = json.loads(self.call(PINDOWN, "stat", "--json", stats).stdout)
        self.assertEqual((summed["hits"], summed["jobs"][0]["missing_ranks"]),
                         (sum(rank["hits"] for rank in ranks), []))
        self.assertEqual([(stack["way"], stack["ranks"]) for stack in summed["stacks"] if "UCX" in stack["name"]],
                         [("plugin", [0, 1])])
        self.assertTrue(all(rank["hits"] > 0 for rank in ranks))

    def mpirun(self, launcher, stats, flags, **env):
        exported = [word for name in [*os.environ, *env] if name.startswith(("UCX_", "LD_")) for word in ("-x", name)]
        command = [launcher, "--host", "node1,node2", *exported, *flags, *UCX_PML, *mca(btl="self"), STALENESS,
                   "discard"]
        self.assert_served(f'eval "$({PINDOWN} env --stats {stats})" && {shlex.join(map(str, command))}', stats,
                           PINDOWN_MAX_BYTES="64M", **env)

    def test_open_mpi_4_after_pindown_env(self):
        self.mpirun("mpirun", SHARED / "4", mca(plm_rsh_agent=SHARED / "agent", oob_tcp_if_include="d0"))

    def test_open_mpi_5_after_pindown_env(self):
        self.mpirun(CONDA / "openmpi-5.0/bin/mpirun", SHARED / "5", ["--prtemca", "plm_ssh_agent", SHARED / "agent"],
                    **self.conda("openmpi-5.0"))

    def test_srun_with_pmix(self):
        start_slurm("slurmctld", "slurmd")
        parameters = {f"OMPI_MCA_{name}": value for name, value in zip(UCX_PML[1::3], UCX_PML[2::3])}
        stats = SHARED / "slurm"
        # Slurm 22.05's default fence can let one rank exit early. Its peer then waits for ever in MPI_Finalize.
        self.assert_served(f"srun --mpi=pmix -N 2 {PINDOWN} run --stats {stats} -- {STALENESS} discard", stats,
                           PINDOWN_MAX_BYTES="64M", OMPI_MCA_btl="self", SLURM_PMIX_FENCE="ring", **parameters)
        self.answer_a_sites_questions({**parameters, "OMPI_MCA_btl": "self", "SLURM_PMIX_FENCE": "ring", "USER": "root",
                                       "PINDOWN_STATS": SHARED / "site/%j"})

    def answer_a_sites_questions(self, env):
        """The operator's guide has this output."""
        def show(*arguments, **options):
            text = self.call(PINDOWN, *arguments, env=env, **options).stdout
            print(f"\n$ pindown {' '.join(map(str, arguments))}\n{text}")
            return text

        srun = ["srun", "--mpi=pmix", "-N", "2", PINDOWN, "run"]
        self.call(*srun, "--profile", STALENESS, "discard", "free", env=env)
        self.assertRegex(show("stat"), r"(?s)saved +YES.* by mpi_staleness.*exchange at .*mpi_staleness.c:\d+")
        self.call(*srun, STALENESS, "steady", env={**env, "PINDOWN_DISABLE": "yes"})
        job = self.start_waiting(*srun, STALENESS, "until_killed", env=env)
        self.until(lambda: any(one.get("misses")
                               for one in json.loads(self.call(PINDOWN, "top", "--json").stdout)["processes"]))
        self.assertRegex(show("top"), r"\nroot +\d+ +0 .* full +[\d.]+ MiB ")
        show("top", "--prometheus")
        self.call("scancel", "--signal=KILL", "--user=root")
        job.wait()
        self.assertRegex(show("stat", status=1), "3 jobs, of which 1 ran without")
        self.assertRegex(show("stat", "--since", "7d", "--unprotected", status=1), "PINDOWN_DISABLE.* on node1, node2")


if __name__ == "__main__":
    {"serve": serve, "ssh": ssh}[sys.argv[1]](*sys.argv[2:])
