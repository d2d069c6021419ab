"""What the tracer records of one trainer container. Any tenant can forge one, so every field is bounded."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from trainwarden.api.base import Model

MAX_PROCESSES = 128
MAX_THREADS = 12
MAX_STACKS = 12
MAX_READS = 10

Seconds = Annotated[float, Field(ge=0, le=1e7)]
Count = Annotated[int, Field(ge=0, lt=2**64)]
Text = Annotated[str, Field(max_length=1024)]
CpuHolder = Literal["job", "others", "nobody"]


class Cause(StrEnum):
    """What a thread spends time on. All but the first are off the CPU."""

    RUNNING = "running"
    CPU_WAIT = "cpuWait"
    FILE_READS = "fileReads"
    PAGE_FAULTS = "pageFaults"
    OTHER_FILE_IO = "otherFileIO"
    NETWORK = "network"
    LOCKS = "locks"
    PIPES = "pipes"
    POLL = "poll"
    CHILDREN = "children"
    SLEEP = "sleep"
    GPU_DRIVER = "gpuDriver"
    STOPPED = "stopped"
    OTHER = "other"


class KernelStack(Model):
    cause: Cause
    seconds: Seconds
    frames: Annotated[list[Text], Field(max_length=64)]  # outermost first


class Calls(Model):
    library: Text
    function: Text
    count: Count
    timed: Count  # those that were seen to return
    seconds: Seconds


class Reads(Model):
    mount: Text
    file_system: Text
    file: Text | None = None  # None for the whole mount
    access: Literal["read", "mmap"]
    count: Count
    bytes: Count
    seconds: Seconds
    slowest: Seconds


class Thread(Model):
    tid: Count
    name: Text
    seconds: dict[Cause, Seconds]
    woken_by: Count | None = None  # the thread that ended most of its waits for locks and pipes
    cpu_held_by: CpuHolder | None = None  # for most of its wait for one
    calls: list[Calls] = Field(default=[], max_length=64)
    stacks: list[KernelStack] = Field(default=[], max_length=MAX_STACKS)

    @property
    def traced_seconds(self) -> float:
        return sum(self.seconds.values())

    def share(self, *causes: Cause) -> float:
        return sum(self.seconds.get(cause, 0) for cause in causes) / (self.traced_seconds or 1)


class Process(Model):
    pid: Count
    parent: Count | None = None
    threads: Annotated[list[Thread], Field(min_length=1, max_length=MAX_THREADS)]  # the main one first
    mounts: list[Reads] = Field(default=[], max_length=MAX_READS)
    files: list[Reads] = Field(default=[], max_length=MAX_READS)

    @property
    def main(self) -> Thread:
        return self.threads[0]


class Recording(Model):
    seconds: Seconds
    processes: Annotated[list[Process], Field(max_length=MAX_PROCESSES)]
    notes: list[Text] = Field(default=[], max_length=32)  # what is missing, and why


class TraceSummary(Model):
    """What `trace` leaves on the TrainingJob, for the operator to send as a span. It has no free text."""

    end: Annotated[float, Field(ge=0, le=2**33)]
    seconds: Annotated[float, Field(ge=0, le=3600)]
    cause: Cause
    percent: Annotated[int, Field(ge=0, le=100)]
    worker: Annotated[int, Field(ge=0, lt=2**31)]
    percent_by_cause: dict[Cause, Annotated[int, Field(ge=0, le=100)]]
