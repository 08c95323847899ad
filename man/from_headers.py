"""Usage: from_headers.py FOLDER HEADER...

Writes a manual page for each C call, from the comment above its declaration.
"""
import re
import sys
from pathlib import Path

# A comment, and the declarations that follow it with no blank line between.
GROUP = re.compile(r"^(?:/\*((?:(?!\*/).)*)\*/\n)?((?:\w[\w *]*\bpindown_\w+\([^;{]*\);\n)+)", re.M | re.S)


def escaped(text: str) -> str:
    return re.sub(r"^([.'])", r"\\&\1", text.replace("\\", r"\e").replace("-", r"\-"), flags=re.M)


def prose(comment: str) -> str:
    text = re.sub(r"^ \* ?", "", comment, flags=re.M).strip()
    text = re.sub(r"\s(-E[A-Z]+(?:, -E[A-Z]+)*(?: also)?:)", r"\n\n\1", text)  # each error on a line of its own
    return re.sub(r"`(.+?)`", r"\\fI\1\\fP", escaped(text)).replace("\n\n", "\n.PP\n")


def opening(header: Path) -> str:
    return prose(header.read_text().split("*/")[0].removeprefix("/*"))


def page(name: str, header: Path, comment: str, declarations: str) -> str:
    structs = [found[0] for found in re.finditer(r"^typedef struct (\w+) \{.*?\} \1;", header.read_text(), re.M | re.S)
               if found[1] in declarations]
    synopsis = "\n\n".join([f"#include <pindown/{header.name}>", *structs, declarations.replace("PINDOWN_HOT ", "")])
    return "\n".join([
        f".TH {name} 3", ".SH NAME", f"{name} \\- a call of the pindown registration cache",
        ".SH SYNOPSIS", ".nf", escaped(synopsis), ".fi", "Link with \\fI\\-lpindown\\fP.",
        ".SH DESCRIPTION", prose(comment),
        ".SH NOTES", "\n.PP\n".join(map(opening, dict.fromkeys([header, header.with_name("pindown.h")]))),
        ".SH SEE ALSO", ".BR pindown (1),", ".BR pindown (7)", ""])


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for header in map(Path, sys.argv[2:]):
        for comment, declarations in GROUP.findall(header.read_text()):
            for name in re.findall(r"(pindown_\w+)\(", declarations):
                (folder / f"{name}.3").write_text(page(name, header, comment, declarations))


if __name__ == "__main__":
    main()
