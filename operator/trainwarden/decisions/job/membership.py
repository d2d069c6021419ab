"""Which of the pods that wear a job's labels are its workers, and which are left from an earlier attempt."""

from collections.abc import Callable, Iterable

from trainwarden.api.names import INDEX_LABEL, JOB_NAME_LABEL, UID_LABEL
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.model.children import Job
from trainwarden.model.cluster import Node, Pod

_LONGEST_GENERATED_PREFIX = 58


def sort_pods(
    job: TrainingJob, child: Job | None, pods: Iterable[Pod], node_named: Callable[[str], Node | None]
) -> tuple[list[Worker], list[Worker]]:
    """The workers by index, and the leftovers. Only a pod that our Job owns works: anyone can copy labels."""
    placement, current = job.status.placement, job.status.current
    workers = [Worker(index) for index in range(placement.workers if placement else 0)]
    leftovers = []
    ours = child and child.meta.owner and child.meta.owner.uid == job.meta.uid
    for pod in sorted(pods, key=lambda pod: (not pod.meta.deleted, pod.meta.created)):
        index, owner = pod.meta.labels.get(INDEX_LABEL, ""), pod.meta.owner
        if pod.meta.namespace != job.meta.namespace or not index.isdecimal():
            continue
        worker = Worker(int(index), pod, node_named(pod.node))
        prefix = f"{pod.meta.labels.get(JOB_NAME_LABEL, '')}-{index}-"[:_LONGEST_GENERATED_PREFIX]
        if pod.meta.labels.get(UID_LABEL) != job.meta.uid:  # of a deleted TrainingJob of the same name
            leftovers += (
                [worker] if pod.training_job and pod.meta.name.startswith(prefix) and not pod.finished else []
            )
        elif child and ours and owner and owner.uid == child.meta.uid:
            # Before a start, a pod that is going may be of an attempt that Kueue evicted.
            if pod.meta.deleted and current.start_time is None and not current.in_place:
                leftovers.append(worker)
            elif worker.index < len(workers):
                workers[worker.index] = worker
        elif pod.meta.name.startswith(prefix) and (owner or not child):
            leftovers.append(worker)
    return workers, leftovers
