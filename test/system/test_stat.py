"""`pindown stat`, on files of each version."""
import json
import os
import time

from common import PINDOWN, ROOT, Case

V1, V2, V3 = (json.loads((ROOT / f"test/system/stats-version-{version}.json").read_text()) for version in (1, 2, 3))
STOCK = {"stacks": [{"name": "UCX 1.22", "way": "stock", "why": "PINDOWN_UCX is off"}]}


class Stat(Case):
    def write(self, sample, *changes, folder="."):
        (self.folder / folder).mkdir(parents=True, exist_ok=True)
        for rank, change in enumerate(changes):
            file = self.folder / folder / f"{rank}.json"
            file.write_text(json.dumps({**sample, "rank": rank, "ranks": len(changes), **change}))
            os.utime(file, (1e9, 1e9))

    def text(self, *arguments, **options):
        return self.call(PINDOWN, "stat", *arguments, self.folder, **options).stdout

    def report(self, *arguments, **options):
        return json.loads(self.text("--json", *arguments, **options))

    def test_each_version_opens_whole_beside_the_others(self):
        for sample in (V1, V2, V3):
            self.write(sample, {"rank": sample["version"], "ranks": None}, folder=str(sample["version"]))
        report = self.report()
        for name in ("hits", "misses", "invalidations", "evictions", "merges", "uncached", "pins", "unpins",
                     "bytes_registered", "peak_bytes"):
            self.assertEqual(report[name], V1[name] + V2[name] + V3[name], name)
        self.assertEqual(sum(report["uncached_by_reason"].values()), report["uncached"])
        self.assertEqual([(job["protection"], job["stale_requests"]) for job in report["jobs"]],
                         [("full", None), ("full", V3["stale_requests"])])
        self.assertRegex(self.call(PINDOWN, "stat", self.folder / "2/0.json").stdout,
                         "(?s)saved +unknown.*registering +not measured")

    def test_gives_no_reassurance_that_its_files_do_not_support(self):
        self.write(V3, {"finished": False, "stale_requests": 0})
        self.assertRegex(self.text(), r"(?s)saved +0 requests until.*figures are incomplete")
        (self.folder / "damaged.json").write_text('{"format": "pindown-st')
        self.text("--unprotected", status=3)
        killed = {name: V3[name] for name in "format version user host pid program".split()}
        then = time.time() - 3 * 86400
        self.write(killed, {"protection": "opted-out", "finished": False, "stacks": [], "start": then, "end": then},
                   folder="killed")
        self.text("--unprotected", "--since", "1d", status=1)

    def test_says_how_much_faster_recycling_made_the_job(self):
        rank = {"start": 1e9, "end": 1e9 + 10, "recycled": 5, "recycled_bytes": 1 << 30, "recycled_registered": 0}
        self.write(V3, {**rank, "recycled_seconds": 20}, {**rank, "recycled_seconds": 10})
        self.assertRegex(self.text(), "speed +about 2.5 times as fast")
        self.write(V3, {**rank, "recycled_seconds": 0.1}, {**rank, "recycled_seconds": 0.1})
        self.assertNotIn("as fast", self.text())

    def test_finds_the_rank_that_stands_out(self):
        self.write(V1, {}, {}, {"evictions": 900})
        report = self.report()
        self.assertEqual([one["process"] for one in report["outliers"]], ["rank 2 on node1"])
        self.assertEqual([("PINDOWN_MAX_BYTES" in one["text"], one["processes"]) for one in report["advice"]],
                         [(True, 1)])

    def test_advice_follows_from_the_figures(self):
        churn = {"hits": 10**5, "misses": 80, "invalidations": 78, "bytes_registered": 6 << 30, "peak_bytes": 80 << 20}
        for sample, change, words in (
                (V3, {}, "There is nothing to change"),
                (V1, {"uncached": 900, "uncached_reason": "a shared mapping"}, "could not be kept: a shared mapping"),
                (V1, {"hits": 0, "misses": 0, "invalidations": 0, "ranks": None}, "never called"),
                (V2, churn, "are registered again"),
                (V3, {**churn, "why_not_recycling": "PINDOWN_RECYCLE is off"},
                 "could not, because PINDOWN_RECYCLE is off"),
                (V3, {"register_seconds": 30}, "pindown run --profile")):
            self.write(sample, change)
            self.assertIn(words, self.text())

    def test_never_says_that_all_is_well_of_unprotected_or_missing_ranks(self):
        for sample, change, status, words in (
                (V2, {**STOCK, "host": "node7"}, 1,
                 r"UNPROTECTED: UCX 1.22: stock \(PINDOWN_UCX is off\), in rank 1 on node7\n"),
                (V2, {"monitor": "hooks", "doubt": "Java"}, 1,
                 "PARTLY PROTECTED: the hooks cannot see Java, in 1 process on node1"),
                (V3, {"protection": "opted-out", "stacks": []}, 1, "UNPROTECTED.*PINDOWN_DISABLE"),
                (V3, {"rank": 3, "ranks": 10**15}, 3, "MISSING: ranks 1-2, 4-999999999999999 left")):
            self.write(sample, {}, change)
            text = self.text(status=status)
            self.assertRegex(text, words)
            self.assertNotIn("nothing to change", text)

    def test_keeps_jobs_apart_and_filters_them(self):
        def ran(days_ago):
            return {"start": time.time() - days_ago * 86400, "end": time.time() - days_ago * 86400 + 60}

        self.write({**V3, **ran(30), **STOCK, "job": "1"}, {}, {}, folder="old/1")
        self.write({**V3, **ran(3), "job": "2", "user": "bob"}, {}, STOCK, folder="2")
        for days in (2, 1):  # as under Hydra, which gives a run no id
            self.write({**V3, **ran(days), "job": "3", "launch": None}, {}, {}, folder=f"3/{days}")
        for filters, status, names in (([], 1, ["1", "2", "3#1", "3#2"]),
                                       (["--since", "1 Week", "--unprotected"], 1, ["2"]),
                                       (["--protection", "Full,opted_out"], 0, ["3#1", "3#2"]),
                                       (["--user", "bob"], 1, ["2"]),
                                       (["--until", time.strftime("%F", time.localtime(ran(30)["start"]))], 1, ["1"]),
                                       (["--since", "36h"], 0, ["3#2"]), (["--job", "3"], 0, ["3#1", "3#2"]),
                                       (["--since", "1s"], 0, [])):
            self.assertEqual([job["name"] for job in self.report(*filters, status=status)["jobs"]], names, filters)
        self.assertRegex(self.text(status=1), r"(?s)\n2 +UNPROTECTED: .* on node1\n.*4 jobs, of which 2 ran without")
        for bad in ("3m", "2027-02-30", "soon", "nan d"):
            self.assertIn("--since is", self.call(PINDOWN, "stat", "--since", bad, self.folder, status=2).stderr)

    def test_names_and_skips_bad_files(self):
        self.assertIn("no statistics", self.call(PINDOWN, "stat", self.folder, status=2).stderr)
        self.write(V3, {"ranks": 1}, {"hits": -1}, {"version": 4}, {"stacks": [1]}, {"end": 1e300},
                   {"protection": "great"})
        for name, text in {"cut": json.dumps(V1)[:50], "foreign": "[1]", "deep": "[" * 9000,
                           "huge": " " * 10**7}.items():
            (self.folder / f"{name}.json").write_text(text)
        os.mkfifo(self.folder / "pipe.json")
        (self.folder / "loop").symlink_to(self.folder)
        report = self.report(status=3)
        self.assertEqual(report["processes"], 1)
        self.assertEqual({os.path.basename(one["file"]).split(".")[0] for one in report["skipped"]},
                         {*"12345", "cut", "foreign", "deep", "huge", "pipe", "loop"})

    def test_users_text_stays_text(self):
        odd = "é\033[2J\x9b2J\x7f\n"
        self.write(V3, {"program": odd, "host": odd, "job": odd, "stacks": [{"name": odd, "way": "stock", "why": odd}],
                        "unseen_by_source": [{"source": odd, "count": 1}]})
        said = [self.text(status=1), self.text("--json", status=1)]
        for arguments, env in ((["stat", odd], {}), (["stat", f"--{odd}"], {}), (["env"], {"PINDOWN_MAX_BYTES": odd}),
                               (["env"], {"PINDOWN_UCX": odd}), (["env", "--stats", self.folder / odd], {}),
                               (["run", odd], {})):
            done = self.call(PINDOWN, *arguments, env=env, status=None)
            said.append(done.stdout + done.stderr)
            self.assertIn("é?[2J?2J?", said[-1])
        self.assertNotRegex("".join(said), "[\033\x9b\x7f]")
