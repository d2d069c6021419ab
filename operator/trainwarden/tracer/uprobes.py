"""Attaches uprobes to a container's waiting functions, and then to the places that they return to."""

import os
import threading
from contextlib import suppress

from trainwarden.tracer import libraries, maps
from trainwarden.tracer.container import Container
from trainwarden.tracer.libbpf import Programs
from trainwarden.tracer.libraries import FUNCTIONS, Code, Function

_MAX_PROCESSES = 128
_MAX_LIBRARIES = 8  # in one process
_MAX_FILES = 32
_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 5


class Uprobes:
    """Each is for one process, so what a pod passes off as a library can mislead or harm only that pod.

    It works in a thread, since a mount that holds the libraries may hang, and that is worth a trace.
    """

    def __init__(self, programs: Programs, container: Container) -> None:
        self._programs, self._container = programs, container
        self._offsets: dict[tuple[int, int, str], dict[int, Function]] = {}
        self._sites: set[tuple[int, int]] = set()
        self._failures: dict[str, str] = {}  # by library
        self._attached, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()
        self._attached.wait(_PATIENCE_SECONDS)

    def stop(self) -> list[str]:
        """What is missing, and why."""
        self._stopping.set()
        self._thread.join(_PATIENCE_SECONDS)
        notes = [f"calls in {library} are missing: {why}" for library, why in dict(self._failures).items()]
        if self._thread.is_alive():
            notes.append("library calls are missing: a mount that holds the trainer's libraries hangs")
        return notes

    def _run(self) -> None:
        for pid in self._container.pids()[:_MAX_PROCESSES]:
            found = {code.path: code.library for code in self._code(pid) if code.library}
            for path, library in list(found.items())[:_MAX_LIBRARIES]:
                self._attach_library(pid, path, library)
        self._attached.set()
        while not self._stopping.wait(_POLL_SECONDS):
            self._attach_to_new_call_sites()

    def _code(self, pid: int) -> list[Code]:
        try:
            code = libraries.mapped_code(pid)
        except OSError:  # it has ended
            return []
        return code if self._container.holds(pid) else []

    def _attach(self, program: str, pid: int, file: int, cookies: dict[int, int]) -> None:
        # A pod can make the opening of a file take until the PID is another tenant's.
        if not self._stopping.is_set() and self._container.holds(pid):
            self._programs.attach_uprobes(program, pid, file, cookies)

    def _attach_library(self, pid: int, path: bytes, library: str) -> None:
        try:
            with libraries.open_in_container(pid, path) as file:
                key = os.fstat(file).st_dev, os.fstat(file).st_ino, library
                if key not in self._offsets and len(self._offsets) < _MAX_FILES:
                    self._offsets[key] = {}  # one that fails is not read again
                    self._offsets[key] = libraries.function_offsets(library, file)
                if offsets := self._offsets.get(key):
                    cookies = {offset: pid << 32 | FUNCTIONS.index(each) for offset, each in offsets.items()}
                    self._attach("on_call", pid, file, cookies)
        except (OSError, ValueError) as error:
            if self._container.holds(pid):
                self._failures[library] = getattr(error, "strerror", None) or str(error)

    def _attach_to_new_call_sites(self) -> None:
        seen = self._programs.items("call_sites", maps.CodeAddress, maps.Flag)
        new = {(key.owner, key.address) for key, _ in seen} - self._sites
        self._sites |= new
        code = {pid: self._code(pid) for pid in {pid for pid, _ in new}}
        for pid, address in new:
            for caller in (each for each in code[pid] if address in each.addresses):
                # If it fails, those calls are counted but not timed.
                with suppress(OSError), libraries.open_in_container(pid, caller.path) as file:
                    self._attach(
                        "after_call", pid, file, {address - caller.addresses.start + caller.offset: 0}
                    )
