"""Usage: lint_units.py BUILD FOLDER

Writes into FOLDER the units that clang-tidy is to check, and their compile_commands.json. Prints their paths,
the largest first. A source that the build compiles for several targets is in one unit only.
"""
import json
import re
import sys
from pathlib import Path


def main() -> None:
    build, folder = (Path(word).resolve() for word in sys.argv[1:3])
    seen: set[str] = set()
    entries: list[dict[str, str]] = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiled = Path(entry["file"]).resolve()
        joined = compiled.is_relative_to(build)
        sources = re.findall(r'#include "(.+)"', compiled.read_text()) if joined else [str(compiled)]
        sources = [source for source in sources if source not in seen]
        if not sources:
            continue
        seen.update(sources)
        part = Path(sources[0]).resolve().relative_to(build.parent.parent).parts[0]
        unit = folder / part / f"UnifiedSource{len(entries)}{Path(sources[0]).suffix}"
        unit.write_text("".join(f'#include "{source}"  // NOLINT(bugprone-suspicious-include)\n' for source in sources))
        for_clang = re.sub("-ffat-lto-objects|-Wno-restrict", "", entry["command"])
        entries.append({"directory": entry["directory"], "file": str(unit),
                        "command": for_clang.replace(entry["file"], str(unit))})
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    print(*sorted((entry["file"] for entry in entries), key=lambda unit: -Path(unit).stat().st_size), sep="\n")


if __name__ == "__main__":
    main()
