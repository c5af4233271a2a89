"""Runs clang-tidy on each source of a built CMake tree. A source that has passed with the same content is skipped."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "spool-tidy"


def flags_of(command: str) -> list[str]:
    """The flags that change how a file parses. Clang cannot read GCC's precompiled headers."""
    words = shlex.split(command)
    flags = []
    for word, following in zip(words, words[1:], strict=False):
        if word == "-isystem":
            flags += [word, following]
        elif word.startswith(("-D", "-I", "-std=", "-march=", "-fopenmp")):
            flags.append(word)
    return flags


def fingerprint(source: str, flags: list[str]) -> str:
    """Covers the checks, the flags, the source and each of the project's headers that it includes."""
    rule = subprocess.run(["g++", "-MM", *flags, source], check=True, stdout=subprocess.PIPE, text=True).stdout
    digest = hashlib.sha256(" ".join(flags).replace(str(ROOT), "").encode())
    for file in [str(ROOT / ".clang-tidy"), *shlex.split(rule.replace("\\\n", " "))[1:]]:
        digest.update(Path(file).read_bytes().replace(bytes(ROOT), b""))
    return digest.hexdigest()


def passes(source: str, command: str) -> bool:
    flags = flags_of(command)
    stamp = CACHE / fingerprint(source, flags)
    if not stamp.exists():
        run = subprocess.run(["clang-tidy-19", "--quiet", source, "--", *flags], capture_output=True, text=True)
        if run.returncode != 0:
            print(run.stdout + run.stderr, flush=True)
            return False
        stamp.touch()
    return True


def is_ours(source: Path, tree: Path) -> bool:
    """Of the files that CMake writes, only the lists of sources that are compiled together hold the project's code."""
    return source.parent.name == "Unity" or not source.is_relative_to(tree)


def main() -> int:
    tree = Path(sys.argv[1]).resolve()
    entries = json.loads((tree / "compile_commands.json").read_text())
    commands = {entry["file"]: entry["command"] for entry in entries if is_ours(Path(entry["file"]), tree)}
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(passes, commands.keys(), commands.values()))
    print(f"clang-tidy: {results.count(True)} of {len(results)} sources are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
