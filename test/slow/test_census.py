"""The scan of every shared object on the machine, against the disassembler of GNU binutils."""
import collections
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import PROGRAMS, Case

AROUND = 4096


class Census(Case):
    def disassembled_calls(self, path, addresses):
        """Which of the addresses objdump shows as a system call. To decode all of a large file would take
        minutes, so there it decodes from well before each address, by when it has fallen into step."""
        if path.stat().st_size < 4 << 20:
            parts = [[]]
        else:
            parts = [[f"--start-address={max(at - AROUND, 0)}", f"--stop-address={at + 16}"] for at in addresses]
        found = set()
        for part in parts:
            listing = subprocess.run(["objdump", "-d", "--no-show-raw-insn", *part, path], capture_output=True).stdout
            calls = {int(at, 16) for at in re.findall(rb"(?m)^ *(\w+):\t(?:syscall *$|svc\b)", listing)}
            found |= calls & set(addresses) if part else calls
        return found

    def test_no_system_call_is_missed_and_no_data_is_patched(self):
        paths = {Path(folder, name).resolve() for folder, _, names in os.walk("/usr/lib") for name in names
                 if re.search(r"\.so($|\.)", name)}
        verdicts = collections.defaultdict(dict)
        for line in self.call(PROGRAMS / "list_sites", *paths).stdout.splitlines():
            word, address, path = line.split(" ", 2)
            if word == "scanned":
                verdicts[Path(path.split(" ", 1)[1])] |= {}
            else:
                verdicts[Path(path)][int(address, 16)] = word
        self.assertGreater(len(verdicts), 100)

        counts = collections.Counter()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for path, theirs in zip(verdicts, pool.map(self.disassembled_calls, verdicts, verdicts.values())):
                ours = verdicts[path]
                counts.update((word, "objdump agrees" if (at in theirs) == (word != "none") else "objdump differs")
                              for at, word in ours.items())
                with self.subTest(path):
                    self.assertEqual(theirs - ours.keys(), set(), "these were not even looked at")
                    self.assertEqual([hex(at) for at, word in ours.items() if word != "none" and at not in theirs], [])
                    self.assertEqual([hex(at) for at, word in ours.items() if word in ("unproved", "no-room")], [])
                    # Where objdump has decoded constants, it shows what no processor would run.
                    for at in (at for at in theirs if ours[at] == "none"):
                        self.assertRegex(self.call("objdump", "-d", f"--start-address={at - 256}",
                                                   f"--stop-address={at + 256}", path).stdout, r"\(bad\)", hex(at))
        print(f"\n{len(verdicts)} shared objects:", *sorted(counts.items()), sep="\n")
