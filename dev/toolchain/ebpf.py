"""The tracer's eBPF programs, compiled for running it outside its image."""

from pathlib import Path

from dev import REPO
from dev.host.processes import run
from dev.toolchain import cache, debian

_SOURCES = [REPO / "operator/trainwarden/tracer" / name for name in ("trace.bpf.c", "kernel.h")]
_PACKAGES = ("clang", "libbpf-dev")


def variables() -> dict[str, str]:
    """In which clang and libbpf are found."""
    return debian.variables(debian.unpacked(*_PACKAGES))


def programs() -> Path:
    def build(folder: Path) -> None:
        headers = (debian.unpacked(*_PACKAGES) / "usr/include", f"/usr/include/{debian.MULTIARCH}")
        flags = ["-target", "bpf", "-O2", "-g", "-Wall", "-Werror", *(f"-I{each}" for each in headers)]
        run(["clang", *flags, "-c", _SOURCES[0], "-o", folder / "trace.bpf.o"], env=variables())

    return cache.entry("tracer-programs", [path.read_text() for path in _SOURCES], build) / "trace.bpf.o"
