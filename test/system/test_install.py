"""What other projects build against."""
import json
import re
import shutil
import sys
from pathlib import Path

from common import BUILD, PROGRAMS, ROOT, STRICTLY, Case

CONSUMER = ROOT / "test/consumer"


class Install(Case):
    def moved_tree(self, name="moved"):
        self.call("cmake", "--install", BUILD, "--prefix", self.folder / "first")
        return (self.folder / "first").rename(self.folder / name)

    def build_consumer(self, *options):
        build = self.folder / "build"
        self.call("cmake", "-S", CONSUMER, "-B", build, "-G", "Ninja", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *options)
        self.call("cmake", "--build", build)
        self.assertEqual(self.call(build / "old_program").stdout, "2 hits\n")
        return build

    def test_find_package(self):
        self.build_consumer(f"-DCMAKE_PREFIX_PATH={self.moved_tree()}")

    def test_pkg_config(self):
        tree = self.moved_tree()
        flags = self.call("pkg-config", "--cflags", "--libs", "pindown",
                          env={"PKG_CONFIG_PATH": tree / "lib/pkgconfig"})
        self.call("cc", CONSUMER / "old_program.c", *flags.stdout.split(), "-o", self.folder / "old")
        self.assertEqual(self.call(self.folder / "old", env={"LD_LIBRARY_PATH": tree / "lib"}).stdout, "2 hits\n")

    def test_cpp_header_asks_for_its_standard(self):
        done = self.call("c++", "-std=c++17", "-fsyntax-only", f"-I{ROOT}/include", "-xc++", "-",
                         input="#include <pindown/pindown.hpp>", status=1)
        self.assertEqual(re.findall(r"error: .*", done.stderr),
                         ['error: #error "<pindown/pindown.hpp> needs C++20. Pass -std=c++20, or use the C header."'])

    def test_fetch_content_builds_no_tests_and_changes_no_flag(self):
        repository = shutil.copytree(ROOT, self.folder / "repository", ignore=shutil.ignore_patterns("build", ".git"))
        for step in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
            self.call("git", "-C", repository, *step)
        build = self.build_consumer(f"-DREPOSITORY=file://{repository}")
        entries = json.loads((build / "compile_commands.json").read_text())
        commands = {Path(entry["file"]).name: entry["command"] for entry in entries}
        self.assertEqual([name for name in commands if "test" in name or name == "main.cpp"], [])
        self.assertNotRegex(commands["old_program.c"], " -(W|O|f|std)")

    def test_plugins_work_from_a_moved_tree_with_a_space(self):
        pindown = self.moved_tree("my tree") / "bin/pindown"
        done = self.call(pindown, "run", PROGRAMS / "plugin_tests", "--gtest_filter=Ucx*",
                         env={"PINDOWN_UCX_SELF": "yes"})
        self.assertEqual(done.stderr, "")

    def test_without_the_stacks_the_build_says_what_it_leaves_out(self):
        for name in ("libibverbs", "liburing", "libnl-3.0", "libnl-route-3.0"):
            shutil.copy(self.call("pkg-config", "--path", name).stdout.strip(), self.folder)
        done = self.call("cmake", "-S", ROOT, "-B", self.folder / "build", "-DBUILD_TESTING=OFF",
                         env={"PKG_CONFIG_LIBDIR": self.folder})
        self.assertEqual(re.findall(r"leaving out (?:the )?(\w+)", done.stdout),
                         ["PMIx", "UCX", "libfabric", "Open"])

    def test_each_header_compiles_alone(self):
        include = self.moved_tree() / "include"
        for header in sorted((include / "pindown").iterdir()):
            for c, cpp in (("gcc", "g++"), ("clang", "clang++")):
                if header.suffix == ".h":
                    self.call(c, "-std=c99", "-pedantic", *STRICTLY, f"-I{include}", "-xc", header)
                self.call(cpp, "-std=c++20", *STRICTLY, f"-I{include}", "-xc++", "-", input=f'#include "{header}"')

    def inline_program(self, compiler, *flags):
        """Returns the program, and the library's functions that it has any use for."""
        program = self.folder / "inline_hits"
        self.call(*compiler.split(), "-O2", "-Wall", "-Wextra", "-Werror", *flags, f"-I{ROOT}/include",
                  ROOT / "test/programs/inline_hits.c", f"-L{BUILD}/lib", "-lpindown", "-o", program)
        return program, self.call("nm", "--undefined-only", program).stdout

    def test_hits_are_inline_and_any_other_layout_gets_calls(self):
        other = self.folder / "libother_layout.so"
        self.call("gcc", "-shared", "-fPIC", f"-I{ROOT}/include", ROOT / "test/programs/other_layout.c", "-o", other)
        found = {"LD_LIBRARY_PATH": BUILD / "lib"}
        for compiler in ("gcc -std=c99 -pedantic", "clang -std=c99 -pedantic", "g++ -xc++", "clang++ -xc++",
                         "gcc -no-pie -fno-pie -masm=intel"):
            with self.subTest(compiler):
                program, needs = self.inline_program(compiler)
                self.assertNotRegex(needs, "pindown_(space_)?acquire")
                self.assertEqual(self.call(program, env=found).stdout, "27 hits\n")
                self.assertEqual(self.call(program, env={**found, "LD_PRELOAD": other}).stdout, "27 hits\n153 calls\n")

    def test_caller_with_another_target_still_compiles(self):
        self.call("gcc", "-O2", "-c", "-o", "/dev/null", f"-I{ROOT}/include", "-xc", "-", input="""
            #include <pindown/pindown.h>
            __attribute__((target("arch=haswell"))) void end(pindown_cache* c, pindown_region* r) {
              pindown_release(c, r);
            }""")

    def test_macro_turns_inlining_off(self):
        program, needs = self.inline_program("gcc", "-DPINDOWN_NO_INLINE")
        self.assertNotIn("pindown_inline", needs + self.call("nm", program).stdout)
        self.assertEqual(self.call(program, env={"LD_LIBRARY_PATH": BUILD / "lib"}).stdout, "27 hits\n")

    def test_inline_hits_work_in_a_library_that_is_loaded_late(self):
        library, _ = self.inline_program("gcc", "-shared", "-fPIC")
        done = self.call(sys.executable, "-c", "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).main())", library,
                         env={"LD_LIBRARY_PATH": BUILD / "lib"})
        self.assertEqual(done.stdout, "27 hits\n")

    def test_device_structs_are_the_same_for_32_bit_callers(self):
        source = """#include <pindown/device.h>
            #define LAID_OUT(tag, size) _Static_assert(sizeof(struct tag) == size && _Alignof(struct tag) == 8, #tag);
            LAID_OUT(pindown_device_info, 24) LAID_OUT(pindown_device_watch, 32) LAID_OUT(pindown_device_unwatch, 8)
            LAID_OUT(pindown_device_counter, 8) LAID_OUT(pindown_device_event, 32)"""
        for width in ("-m32", "-m64"):
            self.call("gcc", width, *STRICTLY, f"-I{ROOT}/include", "-I/usr/include/x86_64-linux-gnu", "-xc", "-",
                      input=source)

    def test_abi_only_grows(self):
        self.call(ROOT / "scripts/abi")

    def test_dkms_builds_the_module(self):
        sources = self.moved_tree() / "src"
        [name] = [folder.name for folder in sources.iterdir()]
        headers = max(Path("/usr/src").glob("linux-headers-*-amd64"))
        (self.folder / "dkms").mkdir()
        self.call("/usr/sbin/dkms", "build", name.replace("-", "/"), "--sourcetree", sources, "--dkmstree",
                  self.folder / "dkms",
                  "-k", headers.name.removeprefix("linux-headers-"), "--directive", "sign_file=/none")
        self.assertTrue(list(self.folder.glob("dkms/pindown/*/*/*/module/pindown.ko*")))
