"""`python -m trainwarden.tracer.recorder PROGRAMS [POD_UID SECONDS]`: one trace, in a process of its own.

It prints one line: the recording, or why there is none. Without a pod it only tries the kernel.
"""

import platform
import resource
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from trainwarden.model.trace import MAX_PROCESSES, Process, Recording
from trainwarden.protocol import traces
from trainwarden.tracer import maps, readout
from trainwarden.tracer.container import Container, open_trainer
from trainwarden.tracer.errors import CannotTrace
from trainwarden.tracer.libbpf import Programs
from trainwarden.tracer.uprobes import Uprobes

_ALWAYS = (
    *("after_timer", "after_irq", "after_softirq", "on_timer", "on_irq", "on_softirq"),
    *("on_switch", "on_waking", "on_wakeup", "on_syscall", "after_syscall"),
)
_FOR_FAULTS = ("on_fault", "on_blocked_fault")
_POLL_SECONDS = 0.1
_MAX_MEMORY = 384 * 1024 * 1024


def _attach(path: Path) -> tuple[Programs, list[str]]:
    """The programs, which record nothing yet, and what this kernel cannot do."""
    names, notes = [*_ALWAYS, *_FOR_FAULTS], []
    try:
        try:
            programs = Programs(path)
        except OSError:
            programs, names = Programs(path, without=_FOR_FAULTS), [*_ALWAYS]
            notes.append("page faults are not listed by file: that needs Linux 5.17 on x86-64")
        for name in names:
            programs.attach(name)
    except OSError as error:
        raise CannotTrace(
            f"Linux {platform.release()} refused ({error.strerror or error}). Tracing needs Linux 5.15 or "
            "later with BTF, no kernel lockdown for confidentiality, and the capabilities BPF and PERFMON"
        ) from None
    return programs, notes


def record(path: Path, container: Container, seconds: float) -> Recording:
    programs, notes = _attach(path)
    uprobes = Uprobes(programs, container)
    uprobes.start()
    start = time.monotonic()
    programs.put("sessions", maps.Id(0), maps.Session(int(start * 1e9), container.namespace))
    while (left := start + seconds - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_SECONDS))
        if container.has_ended():
            notes.append("the trainer ended during the trace")
            break
    programs.iterate("finish")
    elapsed = time.monotonic() - start
    [(_, session)] = programs.items("sessions", maps.Id, maps.Session)
    programs.put("sessions", maps.Id(0), maps.Session())
    notes += uprobes.stop()
    programs.detach()
    processes = readout.processes(programs, container.mounts)
    if session.dropped:
        notes.append(f"{session.dropped} events found no room, so some time is missing or has no cause")
    return fitted(processes, round(elapsed, 3), notes)


def fitted(processes: list[Process], seconds: float, notes: list[str]) -> Recording:
    """Leaves out the last processes until it fits in an Event."""
    count = min(len(processes), MAX_PROCESSES)
    while True:
        left_out = [f"{len(processes) - count} processes are left out"] if count < len(processes) else []
        recording = Recording(seconds=seconds, processes=processes[:count], notes=notes + left_out)
        if len(traces.pack(_encode(recording))) <= traces.MAX_PACKED_BYTES:
            return recording
        count = count * 3 // 4


def _encode(recording: Recording) -> bytes:
    return recording.model_dump_json(by_alias=True, exclude_none=True).encode()


def main(path: str, pod_uid: str = "", seconds: str = "0") -> None:
    signal.alarm(int(seconds) + traces.GRACE_SECONDS)  # should the agent be gone by then
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    try:
        if not pod_uid:
            _attach(Path(path))
            print("ok")
            return
        with open_trainer(pod_uid) as container:
            recording = record(Path(path), container, int(seconds))
        print(traces.pack(_encode(recording)), flush=True)
    except CannotTrace as error:
        print(f"{CannotTrace.PREFIX}{error}")
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
