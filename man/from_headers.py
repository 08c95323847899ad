"""Usage: from_headers.py FOLDER HEADER...

Writes a manual page for each C call, from the comment above its declaration. Such a comment has these parts:

    Gets a thing. More...     The summary, which begins with a verb, and the rest of the description
    Returns the thing.        At the start of a line. A void needs none, and an int without one returns [status].
    Errors as for CALL.       That call's errors. It may end ", with `ours` for `its`." to rename an argument.
    -EINVAL: Why.             One error, with a sentence for each cause. An errno that comes twice gets both lists.
    Others: Why.              The errors that are passed on
    Threads: ... Fork: ...    Both are required.
    See: CALL, CALL.          Related calls, beyond those that the comment and the example name

"[name]" stands for a text that some header's comment defines by a line "[name] = text". A header's first comment
becomes the NOTES of its pages, and pindown.h stands for the headers that it includes.
A page's example is the first function in examples.c that makes the call.
"""
import re
import sys
import textwrap
from pathlib import Path
from typing import Dict, Iterable, List, NamedTuple, Tuple

HERE = Path(__file__).resolve().parent
LONGEST_SUMMARY = 60
CODE_WIDTH = 71  # what an 80-column terminal leaves

COMMENT = r"/\*((?:(?!\*/).)*)\*/"
DECLARATION = re.compile(rf"^(?:{COMMENT}\n)?(\w[\w *]*\b(pindown_\w+)\([^;{{]*\);)$", re.M | re.S)
TYPE = re.compile(rf"^(?:{COMMENT}\n)?(?:typedef (?:struct|enum) (\w+)|enum) {{\n.*?^}}[ \w]*;", re.M | re.S)
EXAMPLE = re.compile(rf"^{COMMENT}\n(\w[^;]*?{{$.*?^}})$", re.M | re.S)
LABEL = re.compile(r"(^Returns\b|\bErrors as for\b|(?:-E[A-Z0-9]+, )*-E[A-Z0-9]+:|\b(?:Others|Threads|Fork|See):)",
                   re.M)


class Mistake(Exception):
    """Something that the author of a comment must mend."""


class Call(NamedTuple):
    name: str
    header: Path
    declaration: str
    summary: str
    description: str
    parts: List[Tuple[str, str]]  # each label, and the text after it

    def part(self, label: str) -> str:
        return " ".join(text for found, text in self.parts if found == label)


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def uncommented(comment: str) -> str:
    return re.sub(r"^ *\* ?", "", comment, flags=re.M).strip()


def one_line(text: str) -> str:
    return " ".join(text.split())


def calls_in(code: str) -> List[str]:
    return re.findall(r"\b(pindown_\w+)\(", code)


class Manual:
    """What the headers and the examples say."""

    def __init__(self, headers: List[Path]) -> None:
        self.sources = {header: read(header) for header in headers}
        comments = [uncommented(comment) for source in self.sources.values()
                    for comment in re.findall(COMMENT, source, re.S)]
        self.texts: Dict[str, str] = dict(re.findall(r"^\[(.+?)\] =(.*(?:\n .*)*)", "\n".join(comments), re.M))
        self.examples: List[Tuple[str, str]] = EXAMPLE.findall(read(HERE / "examples.c"))
        self.stand_ins: List[str] = re.findall(r"^\w+\*? (\w+)\([^{;]*\);", read(HERE / "examples.c"), re.M)
        self.programs = {path.name: calls_in(read(path)) for path in sorted(HERE.parent.glob("examples/*.c*"))}
        self.calls: Dict[str, Call] = {}
        umbrella = {name: header for header, source in self.sources.items() if header.name == "pindown.h"
                    for name in re.findall(r'#include "(.+)"', source)}
        for header, source in self.sources.items():
            for comment, declaration, name in DECLARATION.findall(source):
                try:
                    self.calls[name] = self.parsed(name, umbrella.get(header.name, header), declaration,
                                                   uncommented(comment))
                except Mistake as mistake:
                    raise Mistake(f"{header}: {name} {mistake}") from None

    def expanded(self, text: str, within: Tuple[str, ...] = ()) -> str:
        for name in re.findall(r"\[([a-z][a-z' ]+)\]", text):
            if name not in self.texts or name in within:
                raise Mistake(f"uses [{name}], which no header defines, or which is defined by itself")
            text = text.replace(f"[{name}]", self.expanded(one_line(self.texts[name]), (*within, name)))
        return text

    def parsed(self, name: str, header: Path, declaration: str, comment: str) -> Call:
        description, *rest = LABEL.split(self.expanded(comment))
        sentence = re.match(r"([A-Z][a-z]{2,}s) (.+?)\.( |$)", one_line(description))
        if not sentence:
            raise Mistake('has no summary; begin its comment with a short sentence such as "Creates a cache."')
        summary = re.sub(r"(?<=ch|sh|ss)es$|s$", "", sentence[1].lower()) + " " + sentence[2]
        if len(summary) > LONGEST_SUMMARY:
            raise Mistake(f'has a summary of more than {LONGEST_SUMMARY} characters: "{summary}"')
        for other in self.calls.values():
            if other.summary.lower() == summary.lower():
                raise Mistake(f'has the same summary as {other.name}: "{summary}"')
        parts = [(label.rstrip(":"), one_line(text)) for label, text in zip(rest[::2], rest[1::2])]
        call = Call(name, header, one_line(declaration.replace("PINDOWN_HOT ", "")), summary, description, parts)
        if not call.part("Returns") and call.declaration.startswith(("int pindown_", "void pindown_")):
            parts.append(("Returns", self.expanded("[status]") if call.declaration[0] == "i" else "no value."))
        for label in ("Returns", "Threads", "Fork"):
            if not call.part(label):
                raise Mistake(f'has no "{label}" part in its comment')
        return call

    def errors(self, call: Call, within: Tuple[str, ...] = ()) -> Dict[str, str]:
        errors: Dict[str, str] = {}
        for label, text in call.parts:
            more = {label: text} if label.startswith(("-E", "Others")) else {}
            if label == "Errors as for":
                found = re.fullmatch(r"(\w+)(?:, with (`\w+`) for (`\w+`))?\.", text)
                if not found or found[1] not in self.calls or found[1] in within:
                    raise Mistake(f'has "Errors as for {text}", which leads to no list of errors')
                more = self.errors(self.calls[found[1]], (*within, found[1]))
                if found[2]:
                    more = {code: cause.replace(found[3], found[2]) for code, cause in more.items()}
            for code, cause in more.items():
                errors[code] = f"{errors.get(code, '')} {cause}".strip()
        return errors

    def example(self, call: Call) -> Tuple[str, str]:
        for comment, code in self.examples:
            if call.name in calls_in(code):
                return uncommented(comment), code
        raise Mistake(f"has no example; use it in {HERE / 'examples.c'}")

    def related(self, call: Call) -> List[str]:
        for name in re.findall(r"\w+", call.part("See")):
            if name not in self.calls:
                raise Mistake(f'has {name} under "See:", which is no call')
        text = " ".join([call.description, call.part("Threads"), call.part("See"), self.example(call)[1]])
        names = set(re.findall(r"\w+", text)) & set(self.calls) - {call.name}
        if not names:
            raise Mistake('names no related call; add a "See:" part')
        return sorted(names)

    def types(self, call: Call) -> List[str]:
        """The structs and enumerations that the call names, and those that they name in turn."""
        known = [found for source in self.sources.values() for found in TYPE.finditer(source)]
        text = " ".join([call.declaration, call.description, call.part("Returns")])
        if re.search(r"\bunsigned access\b", call.declaration) and "ibv_pd" not in call.declaration:
            text += " PINDOWN_ACCESS_"
        if "pindown_listener" in call.declaration:
            text += " pindown_end_cause"
        chosen: List[str] = []
        for _ in range(2):
            for found in known:
                # An enumeration with no name goes by the struct that its comment names, or by its prefix.
                names = [found[2]] if found[2] else re.findall(r"(\w+)\.flags|\b(PINDOWN_[A-Z]+_)", found[0])[0]
                if found[0] not in chosen and any(name and re.search(rf"\b{name}\b", text) for name in names):
                    chosen.append(found[0])
            text += " ".join(chosen)
        return chosen


def escaped(text: str) -> str:
    return re.sub(r"^([.'])", r"\\&\1", text.replace("\\", r"\e").replace("-", r"\-"), flags=re.M)


def prose(text: str, calls: Iterable[str]) -> str:
    text = escaped("\n\n".join(map(one_line, text.strip().split("\n\n"))))
    text = re.sub(rf"\b({'|'.join(calls)})\b", r"\\fB\1\\fP()", text)
    text = re.sub(r"\bpindown(\(\d\))", r"\\fBpindown\\fP\1", text)
    return re.sub(r"`(.+?)`", r"\\fI\1\\fP", text).replace("\n\n", "\n.PP\n")


def narrowed(code: str) -> str:
    """Refills a header's declarations and comments to fit a terminal."""
    lines: List[str] = []
    code = re.sub(COMMENT, lambda found: f"/* {one_line(uncommented(found[1]))} */", code, flags=re.S)
    for line in re.sub(r",\n {4,}", ", ", code).split("\n"):
        indent = line[:len(line) - len(line.lstrip())]
        statement, opener, comment = one_line(line).partition("/*")
        if len(indent + one_line(line)) <= CODE_WIDTH:
            lines.append(indent + one_line(line))
            continue
        lines += textwrap.wrap(opener + comment.replace(" */", "\0*/"), CODE_WIDTH, initial_indent=indent,
                               subsequent_indent=indent + " * ", break_on_hyphens=False)
        lines += textwrap.wrap(re.sub(r"(?<!,) ", "\0", statement.strip()), CODE_WIDTH, initial_indent=indent,
                               subsequent_indent=indent + "    ", break_long_words=False)
    return "\n".join(lines).replace("\0", " ")


def listing(code: str) -> str:
    return f".nf\n{escaped(code)}\n.fi"


def page(manual: Manual, call: Call) -> str:
    def text(words: str) -> str:
        return prose(words, manual.calls)

    errors = manual.errors(call)
    if "a negative errno" in call.part("Returns") and not errors:
        raise Mistake("can fail, and lists no errors")
    listed = [f".TP 12\n\\fB{escaped(code)}\\fP\n" + "\n.br\n".join(map(text, re.split(r"(?<=\.) ", errors[code])))
              for code in sorted(errors, key=lambda code: (code == "Others", code))]
    if any(".br" in entry for entry in listed):
        listed.insert(0, "Each sentence is one possible cause.")
    purpose, code = manual.example(call)
    stand_ins = [f"`{name}`" for name in manual.stand_ins if re.search(rf"\b{name}\b", code)]
    if stand_ins:
        purpose += f" You supply {' and '.join(stand_ins)}."
    programs = [f"`examples/{name}`" for name, used in manual.programs.items() if call.name in used]
    pointer = f"For a whole program that makes this call, see {' or '.join(programs)} in pindown's documentation."
    description = call.description[0].lower() + call.description[1:]
    sections = [
        ("NAME", f"{call.name} \\- {escaped(call.summary)}"),
        ("SYNOPSIS", listing(f"#include <pindown/{call.header.name}>\n\n{narrowed(call.declaration)}")
         + "\n.PP\nLink with \\fI\\-lpindown\\fP."),
        ("DESCRIPTION", text(f"{call.name} {description}")),
        ("RETURN VALUE", text(f"{call.name} returns {call.part('Returns')}")),
        ("ERRORS", "\n".join(listed) or "The call cannot fail."),
        ("THREADS", text(call.part("Threads") + " " + manual.expanded("[every call]"))),
        ("FORK", text(call.part("Fork"))),
        ("TYPES", "\n.PP\n".join(listing(narrowed(code)) for code in manual.types(call))),
        ("NOTES", text(uncommented(re.findall(COMMENT, manual.sources[call.header], re.S)[0]))),
        ("EXAMPLE", "\n.PP\n".join([text(purpose), listing(code)] + ([text(pointer)] if programs else []))),
        ("SEE ALSO", "".join(f".BR {name} (3),\n" for name in manual.related(call)) + ".BR pindown (7)")]
    # Long names would be hyphenated, or would stretch their lines.
    top = f'.TH {call.name} 3 "" pindown "pindown manual"\n.nr HY 0\n.nh\n.ds AD l\n.ad l\n'
    return top + "".join(f".SH {title}\n{body}\n" for title, body in sections if body)


def write_pages(folder: Path, headers: List[Path]) -> None:
    manual = Manual(headers)
    pages = {}
    for call in manual.calls.values():
        try:
            pages[folder / f"{call.name}.3"] = page(manual, call)
        except Mistake as mistake:
            raise Mistake(f"{call.header}: {call.name} {mistake}") from None
    folder.mkdir(exist_ok=True)
    for path in set(folder.glob("pindown_*.3")) - set(pages):
        path.unlink()
    for path, content in pages.items():
        path.write_text(content, encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        write_pages(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
    except Mistake as error:
        sys.exit(f"error: {error}")
