"""The docs and the manual pages agree with the code."""
import re

from common import BUILD, ROOT, STRICTLY, Case


class Manual(Case):
    def test_code_in_the_docs_compiles(self):
        pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
        blocks = re.findall(r"^```(c|cpp)\n(.*?)^```", pages, re.M | re.S)
        self.assertGreater(len(blocks), 3)
        for language, code in blocks:
            compiler = ["gcc", "-xc"] if language == "c" else ["g++", "-std=c++20", "-xc++"]
            self.call(*compiler, *STRICTLY, f"-I{ROOT}/include", "-", input=code)

    def test_risky_acquires_give_a_warning(self):
        code = """#include <pindown/pindown.hpp>
            void f(pindown::Cache& cache, std::vector<int> numbers, std::vector<std::string> names) {
              auto fine = cache.acquire(numbers, {});
              fine = cache.acquire(std::span(numbers).first(1), {});
              fine = cache.acquire(std::string_view("text"), {});
              fine = cache.acquire(pindown::Bytes(numbers), {});
              auto temporary = cache.acquire(std::string("text"), {});
              auto pointers = cache.acquire(names, {});
            }"""
        said = self.call("g++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/include", "-xc++", "-", input=code).stderr
        self.assertEqual(re.findall(r"<stdin>:(\d+):.*warning.*(temporary|trivially)", said),
                         [("7", "temporary"), ("8", "trivially")])

    def test_recipe_for_the_monitor_is_right_with_two_threads(self):
        recipe = re.search(r"^```c\n(.*?)^```", (ROOT / "docs/monitor.md").read_text(), re.M | re.S)[1]
        self.call("gcc", f"-I{ROOT}/include", "-xc", "-", ROOT / "test/programs/recipe_threads.c", f"-L{BUILD}/lib",
                  "-lpindown", "-o", self.folder / "recipe", input=recipe)
        self.call(self.folder / "recipe", env={"LD_LIBRARY_PATH": BUILD / "lib"}, timeout=30)

    def test_links_in_the_docs_lead_somewhere(self):
        self.call("cmake", "--install", BUILD, "--prefix", self.folder)
        for top in (ROOT, self.folder / "share/doc/pindown"):
            for page in [top / "README.md", *top.glob("C*.md"), *top.glob("docs/*.md")]:
                for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
                    target = page.parent / (name or page.name)
                    self.assertTrue(target.exists(), f"{page}: {name}")
                    titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
                    self.assertIn(anchor, [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles],
                                  page)
        for source in [*ROOT.glob("src/**/*.[ch]*"), *ROOT.glob("include/*/*")]:
            for target in re.findall(r"docs/\w+\.md", source.read_text()):
                self.assertTrue((ROOT / target).exists(), f"{source}: {target}")

    def test_includes_point_down_the_architectures_table(self):
        layers = re.findall(r"^\| `src/(\w+)`", (ROOT / "docs/architecture.md").read_text(), re.M)
        self.assertCountEqual(layers, [path.name for path in ROOT.glob("src/*") if path.is_dir()])
        for depth, layer in enumerate(layers):
            for source in (ROOT / "src" / layer).rglob("*.[ch]*"):
                for included in re.findall(r'#include "(\w+)/', source.read_text()):
                    self.assertIn(included, layers[depth:], source)

    def test_architecture_names_only_what_exists(self):
        sources = list(ROOT.glob("src/**/*.[ch]*"))
        types = re.findall(r"^(?:class|struct) (\w+)", "".join(path.read_text() for path in sources), re.M)
        page = (ROOT / "docs/architecture.md").read_text()
        self.assertLessEqual(set(re.findall(r"`([A-Z][a-z]\w+)`", page)), set(types))
        for name in re.findall(r"`([\w/]+\.c(?:pp)?)`", page):
            self.assertTrue(any(path.match(name) for path in sources), name)

    def test_each_header_says_its_job_and_each_class_has_one_file(self):
        for layer in ("rcache", "recycle", "notify", "transport", "api"):
            for header in (ROOT / "src" / layer).rglob("*.hpp"):
                self.assertRegex(header.read_text(), r"\A// ", header)
                for name in re.findall(r"^class (\w+)[^;]*?{", header.read_text(), re.M):
                    defining = [re.sub("_(x86_64|aarch64)$", "", source.stem) for source in ROOT.glob("src/**/*.cpp")
                                if re.search(rf"^[^\s/].*\b{name}::\w+\(", source.read_text(), re.M)]
                    self.assertLessEqual(set(defining), {header.stem, "other_processors"}, name)

    def test_each_call_has_a_manual_page(self):
        self.call("cmake", "--install", BUILD, "--prefix", self.folder)
        calls = sorted(re.findall(r"(pindown_(?!inline|private)\w+);", (ROOT / "src/libpindown.map").read_text()))
        self.assertEqual(sorted(page.stem for page in self.folder.glob("share/man/man3/*")), calls)
        shown = {}
        for page in self.folder.glob("share/man/man*/*"):
            done = self.call("man", "--warnings", "-l", page, env={"MANWIDTH": 80, "LC_ALL": "C"})
            self.assertEqual(done.stderr, "", page.name)
            shown[page.name] = {title: " ".join(body.split()) for title, body in
                                re.findall(r"^([A-Z][A-Z ]+)\n((?: .*\n|\n)+)", done.stdout, re.M)}
        self.assertCountEqual(shown, ["pindown.1", "pindown.7", *(f"{call}.3" for call in calls)])
        summaries = {}
        for page, sections in shown.items():
            name, summary = sections["NAME"].split(" - ", 1)
            self.assertEqual((name, summaries.setdefault(summary, page)), (page[:-2], page))
            for other, number in re.findall(r"(pindown\w*)\((\d)\)", " ".join(sections.values())):
                self.assertIn(f"{other}.{number}", shown.keys(), page)
        for call in calls:
            with self.subTest(call):
                sections = shown[f"{call}.3"]
                self.assertEqual([title for title, body in sections.items() if body and title != "TYPES"],
                                 ["NAME", "SYNOPSIS", "DESCRIPTION", "RETURN VALUE", "ERRORS", "THREADS", "FORK",
                                  "NOTES", "EXAMPLE", "SEE ALSO"])
                self.assertIn(f"{call}(", sections["SYNOPSIS"])
                self.assertIn(f"{call}(", sections["EXAMPLE"])
                self.assertIn("(3)", sections["SEE ALSO"])
                self.assertEqual("a negative errno" in sections["RETURN VALUE"], "-E" in sections["ERRORS"])
                self.assertNotRegex(" ".join(sections.values()), r"\[[a-z']+( [a-z]+)+\]|\[safe\]|rrors as for")
        self.call("gcc", *STRICTLY, f"-I{ROOT}/include", ROOT / "man/examples.c")

        others = [path for path in ROOT.glob("include/pindown/*.h") if path.stem not in ("upkeep", "inline")]
        header = (ROOT / "include/pindown/upkeep.h").read_text()
        for summary, complaint in (("", "pindown_evict has no summary"),
                                   ("Creates a registration cache.", "same summary as pindown_cache_create")):
            (self.folder / "upkeep.h").write_text(re.sub(r"Unpins one idle region\..*?(?=-ENOENT)", summary + " ",
                                                         header, flags=re.S))
            done = self.call("python3", ROOT / "man/from_headers.py", self.folder / "refused", *others,
                             self.folder / "upkeep.h", status=1)
            self.assertIn(complaint, done.stderr)
