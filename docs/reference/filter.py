"""Shows a header to Doxygen, so that the header itself needs no markup. Line numbers stay as they are.

The opening comment describes the file. A `///` comment also covers the overloads that follow it without a gap, and
names that differ only as `conv1d` and `conv2d` do. A class's comment covers the constructors that have none.
Destructors, and assignments and comparisons that the compiler writes or forbids, are left out.
"""

import re
import sys
from pathlib import Path

HEADS = re.compile(r"^\s*(template <.*|requires\b.*|\{ .*|\})$|\[\[.*?\]\]", re.MULTILINE)
NAME = re.compile(r"(?:using|class|struct) (\w+) [=:{f]|(operator\(\)|operator[^(]+|~?\w+)\(")
ROUTINE = re.compile(r"(virtual )?~\w+\(\).*[;}]|.*operator==?\(.* = (default|delete);")


def declared_name(lines: list[str]) -> str:
    """The function, class or alias that these lines begin to declare, with `2d` and its kin as `Nd`."""
    found = NAME.search(HEADS.sub("", "\n".join(lines)).strip().partition("\n")[0])
    return re.sub(r"\dd", "Nd", found[1] or found[2]) if found else ""


def filtered(lines: list[str]) -> list[str]:
    opening = lines.index("#pragma once")
    result = ["/" + line for line in lines[:opening]] + [""]
    result[0] = result[0].replace("///", "/// @file\\ilinebr", 1)
    comments: dict[str, str] = {}  # By name: those of the classes so far, and the latest other one.
    comment, latest = "", ""
    for number in range(opening + 1, len(lines)):
        line, previous = lines[number], lines[number - 1].strip()
        text = line.strip()
        name = declared_name(lines[number : number + 6])
        if text.startswith("///"):
            comment = (comment if previous.startswith("///") else "") + text[3:]
        elif previous.startswith("///") or not text:
            if not latest[:1].isupper():
                comments.pop(latest, None)
            latest = name if text else ""
            if latest:
                comments.setdefault(latest, comment)
        elif ROUTINE.fullmatch(text):
            line = ""
        elif name in comments and (not previous or previous.endswith((";", "}", "{", "public:", "protected:"))):
            line = f"/** @brief{comments[name]} */ {line}"
        # Doxygen would join a comment behind a member to one above the next.
        result.append(re.sub(r"///<(.*)", r"/**< @brief\1 */", line))
    return result


if __name__ == "__main__":
    print("\n".join(filtered(Path(sys.argv[1]).read_text(encoding="utf-8").splitlines())))
