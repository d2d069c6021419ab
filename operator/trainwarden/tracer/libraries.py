"""The functions in which a trainer waits, and where they are in the libraries that a process has mapped."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashSection, GNUHashSection

_MAX_MAPS_BYTES = 16 * 1024 * 1024
_TIMEOUT_ARGUMENT = "ENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE"


@dataclass(frozen=True, slots=True)
class Function:
    library: str
    name: str
    symbol: str


def _c(library: str, *names: str) -> list[Function]:
    return [Function(library, name, name) for name in names]


def _cpp(name: str, arguments: str) -> Function:
    mangled = "".join(f"{len(part)}{part}" for part in name.split("::"))
    return Function("libtorch", name, f"_ZN{mangled}{arguments}")


_WAITS = ("StreamSynchronize", "DeviceSynchronize", "EventSynchronize", "Memcpy", "Malloc", "Free")
_COLLECTIVES = ("AllReduce", "AllGather", "ReduceScatter", "Broadcast", "GroupEnd")

# By the start of the file's name. Kernel launches are left out: they are too frequent to probe.
_BY_FILE = {
    "libtorch_cpu": [
        _cpp("c10d::Work::wait", _TIMEOUT_ARGUMENT),
        _cpp("c10d::ProcessGroupGloo::RecvWork::wait", _TIMEOUT_ARGUMENT),
        _cpp("c10d::ProcessGroupGloo::SendWork::wait", _TIMEOUT_ARGUMENT),
        _cpp("c10d::Reducer::finalize_backward", "Ev"),
    ],
    **{
        file: [_cpp("c10d::ProcessGroupNCCL::WorkNCCL::wait", _TIMEOUT_ARGUMENT)]
        for file in ("libtorch_cuda", "libtorch_hip")
    },
    "libcudart": _c("CUDA", *(f"cuda{name}" for name in _WAITS)),
    "libcuda": _c("CUDA", "cuStreamSynchronize", "cuCtxSynchronize", "cuEventSynchronize"),
    "libamdhip64": _c("HIP", *(f"hip{name}" for name in _WAITS), "hipMemcpyWithStream"),
    "libnccl": _c("NCCL", *(f"nccl{name}" for name in _COLLECTIVES)),
    "librccl": _c("RCCL", *(f"nccl{name}" for name in _COLLECTIVES)),
}
FUNCTIONS = list(dict.fromkeys(function for functions in _BY_FILE.values() for function in functions))


@dataclass(frozen=True, slots=True)
class Code:
    """An executable part of a file, in a process's memory."""

    addresses: range
    offset: int
    path: bytes

    @property
    def library(self) -> str | None:
        """A wheel may have added a hash to the name, as in libcudart-d0da41ae.so.11.0."""
        found = re.fullmatch(rb"(\w+)(-[0-9a-f]+)?\.so[.0-9]*", os.path.basename(self.path))
        return found[1].decode() if found and found[1].decode() in _BY_FILE else None


def mapped_code(pid: int) -> list[Code]:
    with open(f"/proc/{pid}/maps", "rb") as file:
        maps = file.read(_MAX_MAPS_BYTES)
    return [
        Code(range(int(start, 16), int(end, 16)), int(offset, 16), path)
        for start, end, offset, path in re.findall(rb"^(\w+)-(\w+) ..xp (\w+) \S+ \d+ +(/.*)\n", maps, re.M)
    ]


@contextmanager
def open_in_container(pid: int, path: bytes) -> Iterator[int]:
    """A regular file below that process's root. No link is followed, and no device or pipe is opened."""
    with ExitStack() as held:
        held.callback(os.close, handle := os.open(f"/proc/{pid}/root", os.O_PATH))
        for name in filter(None, path.split(b"/")):
            if name == b"..":
                raise PermissionError("the path leaves its folder")
            held.callback(os.close, handle := os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=handle))
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            raise PermissionError("it is not a regular file")
        held.callback(os.close, file := os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK))
        yield file


def function_offsets(library: str, file: int) -> dict[int, Function]:
    """Raises ValueError if it is no shared library."""
    try:
        with open(file, "rb", closefd=False) as stream:
            elf = ELFFile(stream)
            table = next(
                each for each in elf.iter_sections() if isinstance(each, GNUHashSection | ELFHashSection)
            )
            symbols = {function: table.get_symbol(function.symbol) for function in _BY_FILE[library]}
            return {
                offset: function
                for function, symbol in symbols.items()
                if symbol and symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_shndx"] != "SHN_UNDEF"
                for offset in elf.address_offsets(symbol["st_value"])
            }
    except Exception:  # the file is the tenant's, and the parser fails in many ways
        raise ValueError("it is no shared library that can be read") from None
