"""However a job loads its stack, and wherever it runs, it is served or it runs as stock."""
import json
import re
import shutil
import signal

from common import ALONE, BUILD, CONDA, OVER_OFI, PINDOWN, PROGRAMS, ROOT, Case

LINKED = f"ctypes.CDLL('{PROGRAMS}/libucp_linked.so').send_messages(None)"


def by_name(path):
    return f"ctypes.CDLL('{PROGRAMS}/libucp_by_name.so').send_messages(b'{path}')"


def python_running(*lines):
    return "/usr/bin/python3", "-c", "\n".join(["import ctypes", *lines])


class Attaching(Case):
    def served(self, *command, **env):
        """Returns the way of each copy of UCX. One at least must have hit, and have had its four discards seen."""
        done, stats = self.with_stats(*command, env={**ALONE, **env}, cwd=self.folder)
        self.assertEqual(re.findall(r"\d+ wrong", done.stdout), ["0 wrong"] * len(stats["stacks"]))
        self.assertNotIn("going on without", done.stderr)
        self.assertGreaterEqual(stats["hits"], 7 * len(stats["stacks"]))
        self.assertGreaterEqual(stats["invalidations"], 4)
        return [stack["way"] for stack in stats["stacks"]]

    def python(self, *lines, **env):
        return self.served(*python_running(*lines), **env)

    def wheel(self):
        """UCX 1.22, with names such as a wheel gives its libraries. Returns the path of its libucp."""
        for library in ("ucp", "uct", "ucs", "ucm"):
            content = (self.conda("ucx-1.22")["LD_LIBRARY_PATH"] / f"lib{library}.so.0").read_bytes()
            (self.folder / f"lib{library}-1.so").write_bytes(re.sub(rb"(libuc[ptsm])\.so\.0", rb"\1-1.so", content))
        return self.folder / "libucp-1.so"

    def test_ucx_by_dlsym_or_deep_binding(self):
        """The second program is built for gprof, and so has the hook by which we hear of libraries."""
        self.call("gcc", "-pg", "-rdynamic", "-xc", "-", "-o", self.folder / "deep", input=f"""#include <dlfcn.h>
            int main(void) {{
              void* module = dlopen("{PROGRAMS}/libucp_linked.so", RTLD_NOW | RTLD_DEEPBIND);
              return ((int (*)(char*))dlsym(module, "send_messages"))(0);
            }}""")
        for way in ("plugin", "guard"):
            env = {"PINDOWN_UCX": way, **self.conda("ucx-1.22")}
            self.assertEqual(self.python(by_name("libucp.so.0"), **env), [way])
            self.assertEqual(self.served(self.folder / "deep", **env), [way])

    def test_ucx_of_a_wheel_alone_and_beside_another(self):
        wheel = by_name(self.wheel())
        env = {"UCX_MODULE_DIR": self.folder}  # the real modules would load the real names
        self.assertEqual(self.python(wheel, **env), ["plugin"])
        self.assertEqual(self.python(wheel, LINKED, PINDOWN_UCX="guard", **env), ["guard", "guard"])
        stock = self.call(*python_running(LINKED, wheel), env={**ALONE, **env}, cwd=self.folder, status=None)
        if "ucs_debug_initialized" in stock.stderr:
            self.skipTest("even without pindown, this UCX aborts when a second copy is loaded after it")
        self.assertEqual(self.python(LINKED, wheel, **env), ["plugin", "guard"])

    def test_where_no_code_may_be_changed(self):
        forbid = "ctypes.CDLL(None).prctl(65, 1, 0, 0, 0)"  # PR_SET_MDWE
        if self.call("/usr/bin/python3", "-c", f"import ctypes; exit({forbid})", status=None).returncode != 0:
            self.skipTest("PR_SET_MDWE came in Linux 6.3")
        _, stats = self.with_stats("/usr/bin/python3", "-c", f"import ctypes; {forbid}; {by_name('libucp.so.0')}",
                                   env=ALONE)
        self.assertEqual((stats["stacks"][0]["way"], stats["invalidations"] > 0), ("plugin", True))

    def test_once_the_static_tls_is_used_up(self):
        for size in (1024, 256, 64, 16):
            self.call("gcc", "-shared", "-fPIC", "-ftls-model=initial-exec", "-xc", "-", "-o", self.folder / f"{size}",
                      input=f"static __thread char room[{size}]; char* at(void) {{ return room; }}")
        crowd = f"""
import shutil
for size in (1024, 256, 64, 16):
    try:
        for copy in range(100):
            ctypes.CDLL(shutil.copy(f'{self.folder}/{{size}}', f'{self.folder}/{{size}}-{{copy}}.so'))
        exit('the room did not run out')
    except OSError:
        pass"""
        self.assertEqual(self.python(crowd, LINKED), ["plugin"])

    def test_sites_limits_on_ucxs_cache(self):
        (self.folder / "ucx.conf").write_text("UCX_RCACHE_MAX_REGIONS=7\nUCX_RCACHE_MAX_SIZE=1M\n")
        for env, limits in (({"UCX_CONFIG_DIR": self.folder}, (7, 1 << 20)),
                            ({"UCX_RCACHE_MAX_REGIONS": 16, "UCX_RCACHE_MAX_SIZE": "1500k"}, (16, 1500 << 10))):
            _, stats = self.with_stats(PROGRAMS / "ucp_user", env={**ALONE, **self.conda("ucx-1.22"), **env})
            self.assertEqual((stats["max_regions"], stats["max_bytes"]), limits)

    def test_spawned_ranks_get_pindown_and_its_settings(self):
        if self.mpi(OVER_OFI, PROGRAMS / "spawner", pindown=None, status=None)[0].returncode == -signal.SIGSEGV:
            self.skipTest("even without pindown, this mpirun crashes on the program's second spawn")
        done, ranks = self.mpi(OVER_OFI, "env", "PINDOWN_MAX_BYTES=5M", PROGRAMS / "spawner")
        self.assertEqual(sorted(done.stdout.splitlines()), ["<--> 5M", "<> 5M", "<a b> 5M"])
        self.assertEqual([rank["program"] for rank in ranks], ["spawner"] * 5)

    def test_spawn_finds_its_program_as_the_launcher_would(self):
        mpich = self.conda("mpich-5.0")
        self.call("gcc", "-pg", f"-I{CONDA}/mpich-5.0/include", ROOT / "test/programs/spawner.c",
                  CONDA / "mpich-5.0/lib/libmpi.so", "-Wl,--allow-shlib-undefined", "-o", self.folder / "spawner")
        (self.folder / "in").mkdir()
        shutil.copy(self.folder / "spawner", self.folder / "in/other")
        shutil.copy(self.folder / "spawner", self.folder / "in")
        for program, key, setting in (("./other", "wdir", "5M"), ("spawner", "path", "nothing")):
            stats = self.folder / key
            done = self.call(CONDA / "mpich-5.0/bin/mpiexec", "-iface", "lo", "-n", 1, "env", "PINDOWN_MAX_BYTES=5M",
                             PINDOWN, "run", "--stats", stats, "--", "./spawner", program, key, self.folder / "in",
                             cwd=self.folder, timeout=60,
                             env={**mpich, "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"})
            self.assertEqual(sorted(done.stdout.splitlines()), ["<--> 5M", f"<> {setting}", "<a b> 5M"])
            self.assertEqual(any("Spawned ranks" in file.read_text() for file in stats.iterdir()), key == "path")

    def test_container_with_an_older_glibc(self):
        self.conda("sysroot_linux-64-2.28")
        root = CONDA / "sysroot_linux-64-2.28/x86_64-conda-linux-gnu/sysroot"
        done, stats = self.with_stats(root / "lib64/ld-linux-x86-64.so.2", "--library-path", root / "lib64",
                                      root / "usr/bin/getconf", "GNU_LIBC_VERSION")
        self.assertEqual((done.stdout, done.stderr, stats["stacks"]), ("glibc 2.28\n", "", []))

    def test_job_runs_as_stock_and_says_so_if_a_library_of_ours_cannot_load(self):
        for broken in ("libpindown.so.0", "libuct_pindown.so"):
            prefix = self.folder / broken
            self.call("cmake", "--install", BUILD, "--prefix", prefix)
            [preload] = prefix.glob("**/libpindown-preload.so")
            next(prefix.glob(f"**/{broken}")).write_text('"no library"\n' * 100)
            env = {**ALONE, "LD_PRELOAD": preload, "PINDOWN_STATS": prefix / "stats"}
            done = self.call(PROGRAMS / "ucp_user", env=env)
            self.assertEqual(done.stdout, "0 wrong\n")
            self.assertRegex(done.stderr, rf"\Apindown: going on without .*{broken}.*\n\Z")
            [stack] = json.loads(self.call(PINDOWN, "stat", "--json", prefix / "stats", status=None).stdout)["stacks"]
            self.assertEqual((stack["name"], stack["protected"], broken in stack["why"]), ("UCX", False, True))

    def test_queued_job_outlives_its_prefix(self):
        self.call("cmake", "--install", BUILD, "--prefix", self.folder / "old")
        settings = self.call(self.folder / "old/bin/pindown", "env").stdout
        shutil.rmtree(self.folder / "old")
        self.assertEqual(self.call("sh", "-c", f"{settings} mpirun -n 1 echo started").stdout, "started\n")

    def test_address_sanitizer_with_options_of_its_own(self):
        self.call("gcc", "-fsanitize=address", "-xc", "-", "-o", self.folder / "program",
                  input='const char* __asan_default_options(void) { return "detect_leaks=0"; } int main(void) {}')
        self.call(PINDOWN, "run", self.folder / "program")
        self.call("sh", "-c", f'eval "$({PINDOWN} env)"; {self.folder}/program')
