"""How a trace is asked for and answered: an annotation on a worker's pod, and two Events about that pod.

So it takes the same rights as a profile, and the tracer needs no port and may change no pod.
"""

import base64
import re
import zlib
from dataclasses import dataclass
from typing import Self

REQUEST_ANNOTATION = "trainwarden.dev/trace"
RECORDING_ANNOTATION = "trainwarden.dev/recording"  # on the last Event
STARTED, FINISHED, FAILED = "TraceStarted", "TraceFinished", "TraceFailed"

MAX_SECONDS = 120
GRACE_SECONDS = 60  # to attach and detach, after which the tracer gives up
MAX_PACKED_BYTES = 128 * 1024
MAX_RECORDING_BYTES = 8 * 1024 * 1024

CANNOT_TRACE = "This node cannot trace: "  # begins a line of the tracer's log, which `doctor` shows


@dataclass(frozen=True, slots=True)
class TraceRequest:
    number: int
    seconds: int

    def encode(self) -> str:
        return f"number={self.number} seconds={self.seconds}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = re.fullmatch(r"number=(\d{1,9}) seconds=(\d{1,9})", text, re.ASCII)
        return cls(int(found[1]), int(found[2])) if found else None

    def event_name(self, pod_uid: str, *, last: bool) -> str:
        return f"trace-{self.number}-{pod_uid}-{'end' if last else 'start'}"


def pack(recording: bytes) -> str:
    return base64.b64encode(zlib.compress(recording, 9)).decode()


def unpack(text: str) -> bytes:
    """Raises ValueError if it is damaged, or too large."""
    reader = zlib.decompressobj()
    try:
        recording = reader.decompress(base64.b64decode(text), MAX_RECORDING_BYTES)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not reader.eof:
        raise ValueError("it is cut short, or too large")
    return recording
