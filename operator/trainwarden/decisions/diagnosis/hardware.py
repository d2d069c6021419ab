"""Causes that a GPUMonitor sees."""

from collections.abc import Mapping, Sequence

from trainwarden.api.diagnosis import Cause
from trainwarden.decisions.diagnosis.clues import Clue
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.model.evidence import PodGpus


def find_fault(workers: Sequence[Worker], gpus: Mapping[int, PodGpus]) -> Clue | None:
    for worker in workers:
        seen = gpus.get(worker.index, PodGpus())
        if (fault := seen.fault) and (seen.fault_persists or not seen.fault_may_pass):
            message = f"A GPU of {worker} has failed: {fault.rstrip('.')}. Have the GPU reset or replaced."
            return Clue(Cause.GPU_FAULT, message, worker.index)
    return None


def find_throttling(workers: Sequence[Worker], gpus: Mapping[int, PodGpus]) -> Clue | None:
    throttled = [worker for worker in workers if gpus.get(worker.index, PodGpus()).throttled]
    if not throttled:
        return None
    worker, seen = throttled[0], gpus[throttled[0].index]
    heat = "" if seen.temperature is None else f"; the hottest is at {seen.temperature:.0f} C"
    others = f" So are GPUs of {len(throttled) - 1} more of the workers." if len(throttled) > 1 else ""
    message = (
        f"{seen.throttled} of the GPUs of {worker} {'is' if seen.throttled == 1 else 'are'} slowed down by "
        f"heat or the power brake{heat}.{others} Have the node's cooling and power supply checked."
    )
    return Clue(Cause.GPU_THROTTLED, message, worker.index)
