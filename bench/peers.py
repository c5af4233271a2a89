"""Installs the libraries that Spool is compared with, from conda-forge, and compiles programs against them."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "spool-peers"
PACKAGES = {
    "mkl": ["libtorch=*=cpu_mkl*"],
    "openblas": ["libtorch=*=cpu_generic*"],
    "adept": ["adept", "tbb-devel"],
    "stan": ["--no-deps", "cmdstan"],
    "python": ["python=3.12", "pytorch=*=cpu_mkl*", "jax", "jaxlib=*=cpu*"],
    "transformers": ["python=3.12", "pytorch=*=cpu_mkl*", "transformers", "peft"],
}
LIBTORCH_BUILDS = ["mkl", "openblas"]


def installed(name: str) -> Path:
    prefix = CACHE / name
    if not any(prefix.glob("conda-meta/*.json")):
        if not shutil.which("micromamba"):
            sys.exit(f"micromamba is not on the PATH, and is needed to install a peer in {prefix}")
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *PACKAGES[name]], check=True)
    return prefix


def flags_for(peer: str) -> list[str]:
    prefix = installed(peer if peer in LIBTORCH_BUILDS else "adept")  # Stan takes its TBB from there.
    if peer in LIBTORCH_BUILDS:
        own = ["-O2", "-DPEER", f"-isystem{prefix}/include/torch/csrc/api/include", "-ltorch_cpu", "-lc10"]
    elif peer == "adept":
        own = [
            "-O3",
            "-DNDEBUG",
            "-w",
            "-DADEPT",
            "-isystem/usr/include/eigen3",
            f"{prefix}/lib/libadept.a",
            "-fopenmp",
        ]
    else:
        stan = installed("stan") / "bin/cmdstan/stan/lib/stan_math"
        headers = [stan, *stan.glob("lib/boost_*"), *stan.glob("lib/eigen_*"), *stan.glob("lib/sundials_*/include")]
        own = ["-O3", "-DNDEBUG", "-w", "-DSTAN", "-D_REENTRANT", "-DTBB_INTERFACE_NEW", "-ltbb"]
        own += [f"-isystem{path}" for path in headers]
    lib = prefix / "lib"
    return [*own, f"-isystem{prefix}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", f"-Wl,-rpath-link,{lib}"]


def built(source: Path, peer: str) -> Path:
    """The program, compiled again only if it or a header beside it has changed."""
    text = b"".join(path.read_bytes() for path in [source, *sorted(source.parent.glob("*.hpp"))])
    program = CACHE / f"{source.stem}-{peer}-{hashlib.sha256(text).hexdigest()[:12]}"
    if not program.exists():
        subprocess.run(["g++", "-std=c++20", source, *flags_for(peer), "-o", program], check=True)
    return program
