"""Hardware causes, from a GPUMonitor's readings."""

from collections.abc import Mapping, Sequence

from trainwarden.api.diagnosis import Cause
from trainwarden.decisions.diagnosis.causes import ProbableCause
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.model.evidence import PodGpus


def find_fault(workers: Sequence[Worker], gpus: Mapping[int, PodGpus]) -> ProbableCause | None:
    for worker in workers:
        gpu = gpus.get(worker.index, PodGpus())
        if (fault := gpu.fault) and (gpu.fault_persists or not gpu.fault_may_be_transient):
            message = f"A GPU of {worker} has failed: {fault.rstrip('.')}. Reset or replace it."
            return ProbableCause(Cause.GPU_FAULT, message, worker.index)
    return None


def find_throttling(workers: Sequence[Worker], gpus: Mapping[int, PodGpus]) -> ProbableCause | None:
    throttled = [worker for worker in workers if gpus.get(worker.index, PodGpus()).throttled]
    if not throttled:
        return None
    worker, gpu = throttled[0], gpus[throttled[0].index]
    heat = "" if gpu.temperature is None else f"; the hottest is at {gpu.temperature:.0f} C"
    others = f" So are GPUs of {len(throttled) - 1} more of the workers." if len(throttled) > 1 else ""
    message = (
        f"{gpu.throttled} of the GPUs of {worker} {'is' if gpu.throttled == 1 else 'are'} slowed down by "
        f"heat or the power brake{heat}.{others} Check the node's cooling and power supply."
    )
    return ProbableCause(Cause.GPU_THROTTLED, message, worker.index)
