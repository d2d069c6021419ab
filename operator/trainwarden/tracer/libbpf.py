"""Loads the compiled programs and reads their maps, through libbpf's C API."""

import ctypes
import errno
import os
import platform
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_bool, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, TypeVar

Key = TypeVar("Key", bound=ctypes.Structure)
Value = TypeVar("Value", bound=ctypes.Structure)

_SYS_BPF = {"x86_64": 321, "aarch64": 280}
_LINK_CREATE, _TRACE_UPROBE_MULTI = 28, 48
_MULTI = "_multi"

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "bpf_object__open_file": (c_void_p, c_char_p, c_void_p),
    "bpf_object__load": (c_int, c_void_p),
    "bpf_object__close": (None, c_void_p),
    "bpf_object__next_program": (c_void_p, c_void_p, c_void_p),
    "bpf_object__find_map_fd_by_name": (c_int, c_void_p, c_char_p),
    "bpf_program__name": (c_char_p, c_void_p),
    "bpf_program__fd": (c_int, c_void_p),
    "bpf_program__set_autoload": (c_int, c_void_p, c_bool),
    "bpf_program__set_expected_attach_type": (c_int, c_void_p, c_int),
    "bpf_program__attach": (c_void_p, c_void_p),
    "bpf_program__attach_uprobe_opts": (c_void_p, c_void_p, c_int, c_char_p, c_size_t, c_void_p),
    "bpf_link__fd": (c_int, c_void_p),
    "bpf_link__destroy": (c_int, c_void_p),
    "bpf_iter_create": (c_int, c_int),
    "bpf_prog_test_run_opts": (c_int, c_int, c_void_p),
    "bpf_map_get_next_key": (c_int, c_int, c_void_p, c_void_p),
    "bpf_map_lookup_elem": (c_int, c_int, c_void_p, c_void_p),
    "bpf_map_update_elem": (c_int, c_int, c_void_p, c_void_p, c_uint64),
}


class _UprobeOptions(ctypes.Structure):
    _fields_ = (("sz", c_size_t), ("ref_ctr_offset", c_size_t), ("bpf_cookie", c_uint64))


class _RunOptions(ctypes.Structure):
    _fields_ = (
        *(("sz", c_size_t), ("data", c_void_p * 2), ("data_sizes", c_uint32 * 2)),
        *(("ctx_in", c_void_p), ("ctx_out", c_void_p), ("ctx_size_in", c_uint32), ("ctx_size_out", c_uint32)),
    )


class _MultiLink(ctypes.Structure):
    """The kernel's `bpf_attr` for it. libbpf has a call for this only from 1.3, which Debian 12 lacks."""

    _fields_ = (
        *(("prog_fd", c_uint32), ("target_fd", c_uint32), ("attach_type", c_uint32), ("flags", c_uint32)),
        *(("path", c_char_p), ("offsets", c_void_p), ("ref_ctr_offsets", c_void_p), ("cookies", c_void_p)),
        *(("cnt", c_uint32), ("multi_flags", c_uint32), ("pid", c_uint32), ("padding", c_uint32)),
    )


def _failure(what: str) -> OSError:
    return OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


class Programs:
    """Nothing is pinned, so the kernel detaches and unloads everything when this process ends."""

    def __init__(self, path: Path, without: Collection[str] = ()) -> None:
        self._lib = ctypes.CDLL("libbpf.so.1", use_errno=True)
        for name, (result, *arguments) in _SIGNATURES.items():
            getattr(self._lib, name).restype, getattr(self._lib, name).argtypes = result, arguments
        self._links: list[int] = []
        self._multi_links: list[int] = []
        self._object = self._lib.bpf_object__open_file(bytes(path), None)
        if not self._object:
            raise _failure(f"cannot open {path}")
        self._programs: dict[str, int] = {}
        program = None
        while program := self._lib.bpf_object__next_program(self._object, program):
            name = self._lib.bpf_program__name(program).decode()
            self._programs[name] = program
            self._lib.bpf_program__set_autoload(program, name not in without)
            if name.endswith(_MULTI):
                self._lib.bpf_program__set_expected_attach_type(program, _TRACE_UPROBE_MULTI)
        if self._lib.bpf_object__load(self._object):
            error = _failure("cannot load the eBPF programs")
            self._lib.bpf_object__close(self._object)
            raise error

    def attach(self, name: str) -> int:
        if not (link := self._lib.bpf_program__attach(self._programs[name])):
            raise _failure(f"cannot attach {name}")
        self._links.append(link)
        return int(link)

    def attach_uprobes(self, name: str, pid: int, file: int, cookies: Mapping[int, int]) -> None:
        """At these offsets of an open file. Other processes that have mapped it are not touched."""
        path = f"/proc/self/fd/{file}".encode()
        try:
            self._attach_multi(name + _MULTI, pid, path, cookies)
        except OSError as error:
            if error.errno != errno.EINVAL:  # as before Linux 6.6
                raise
            for offset, cookie in cookies.items():
                options = byref(_UprobeOptions(ctypes.sizeof(_UprobeOptions), 0, cookie))
                link = self._lib.bpf_program__attach_uprobe_opts(
                    self._programs[name], pid, path, offset, options
                )
                if not link:
                    raise _failure("cannot attach a uprobe") from None
                self._links.append(link)

    def _attach_multi(self, name: str, pid: int, path: bytes, cookies: Mapping[int, int]) -> None:
        """Unlike a perf event, this needs no CAP_SYS_ADMIN on any kernel."""
        offsets, values = ((c_uint64 * len(cookies))(*each) for each in (cookies, cookies.values()))
        request = _MultiLink(
            prog_fd=self._lib.bpf_program__fd(self._programs[name]),
            attach_type=_TRACE_UPROBE_MULTI,
            path=path,
            offsets=ctypes.addressof(offsets),
            cookies=ctypes.addressof(values),
            cnt=len(cookies),
            pid=pid,
        )
        syscall = ctypes.CDLL(None, use_errno=True).syscall
        link = syscall(_SYS_BPF[platform.machine()], _LINK_CREATE, byref(request), ctypes.sizeof(request))
        if link < 0:
            raise _failure("cannot attach a uprobe")
        self._multi_links.append(link)

    def iterate(self, name: str) -> None:
        if (iterator := self._lib.bpf_iter_create(self._lib.bpf_link__fd(self.attach(name)))) < 0:
            raise _failure(f"cannot run {name}")
        with open(iterator, "rb") as output:
            output.read()

    def call(self, name: str, argument: ctypes.Structure) -> None:
        options = _RunOptions(
            sz=ctypes.sizeof(_RunOptions),
            ctx_in=ctypes.addressof(argument),
            ctx_size_in=ctypes.sizeof(argument),
        )
        if self._lib.bpf_prog_test_run_opts(self._lib.bpf_program__fd(self._programs[name]), byref(options)):
            raise _failure(f"cannot run {name}")

    def put(self, name: str, key: ctypes.Structure, value: ctypes.Structure) -> None:
        if self._lib.bpf_map_update_elem(self._map(name), byref(key), byref(value), 0):
            raise _failure(f"cannot write to {name}")

    def items(self, name: str, key_type: type[Key], value_type: type[Value]) -> Iterator[tuple[Key, Value]]:
        descriptor, previous = self._map(name), None
        while not self._lib.bpf_map_get_next_key(descriptor, previous, byref(key := key_type())):
            if not self._lib.bpf_map_lookup_elem(descriptor, byref(key), byref(value := value_type())):
                yield key, value
            previous = byref(key)

    def detach(self) -> None:
        """Side by side, since each waits for every CPU to leave the program."""
        with ThreadPoolExecutor(8) as pool:
            pool.map(self._lib.bpf_link__destroy, self._links)
            pool.map(os.close, self._multi_links)
        self._links, self._multi_links = [], []

    def _map(self, name: str) -> int:
        return int(self._lib.bpf_object__find_map_fd_by_name(self._object, name.encode()))
