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
        def calls(*part):
            listing = subprocess.run(["objdump", "-d", "--no-show-raw-insn", *part, path], capture_output=True).stdout
            return {int(at, 16) for at in re.findall(rb"(?m)^ *(\w+):\t(?:syscall *$|svc\b)", listing)}

        if path.stat().st_size < 4 << 20:
            return calls()
        return {at for at in addresses
                if at in calls(f"--start-address={max(at - AROUND, 0)}", f"--stop-address={at + 16}")}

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
                counts.update(ours.values())
                with self.subTest(path):
                    calls = {at for at, word in ours.items() if word != "none"}
                    self.assertLessEqual(calls, theirs)
                    # Where objdump has decoded constants, the very next bytes are no instruction.
                    for at in theirs - calls:
                        self.assertIn("(bad)", self.call("objdump", "-d", f"--start-address={at}",
                                                         f"--stop-address={at + 64}", path).stdout, hex(at))
                        counts["constants that objdump takes for a call"] += 1
                    self.assertEqual([hex(at) for at, word in ours.items() if word in ("unproved", "no-room")], [])
        print(f"\n{len(verdicts)} shared objects: {dict(counts)}")
