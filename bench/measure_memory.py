"""The operator's peak memory by the size of the fleet, for choosing its limit."""

from bench import load_rig
from bench.load_rig import FEATURE_LABELS, mixed_spec, peak_mebibytes, submit
from bench.scale_rig import Operator, Rig, job_name
from dev.cluster.api import Api
from dev.host.processes import in_parallel
from dev.host.waiting import wait_for

_SIZES = (10, 100, 1000)  # nodes, each filled by one job
_WORKERS = 4
_WAITING_JOBS = 3000


def _fill(rig: Rig, api: Api, operator: Operator, nodes: int) -> None:
    new = range(rig.nodes, nodes)
    rig.grow(nodes, FEATURE_LABELS)

    def submit_running(number: int) -> None:
        small = {"workers": _WORKERS, "gpusPerWorker": 2, "resources": {"requests": {"cpu": 1 + number % 16}}}
        submit(api, job_name(number), **mixed_spec(number) | small)

    in_parallel(submit_running, new)
    jobs = [load_rig.job_of(api, job_name(number)) for number in new]
    rig.workers.start_on(api, jobs, rig.node_names[new.start :])
    operator.wait_until(lambda: _in_phase(operator, "Running") == nodes, timeout=180)


def _in_phase(operator: Operator, phase: str) -> float:
    load_rig.wait_until_quiet(operator, share=0.5)  # a scrape is costly
    return operator.count("trainwarden_job_phase", phase=phase)


def _report(what: str, rig: Rig, operator: Operator) -> None:
    """Of the operator that saw it all arrive, and of one that starts beside it and polls every job."""
    first = peak_mebibytes(operator)
    operator.stop()
    for training in rig.workers.trainings.values():
        training.asked = 0
    operator.start()
    wait_for(lambda: all(each.asked for each in rig.workers.trainings.values()), timeout=180)
    _in_phase(operator, "Running")
    print(f"{what}: {first:.0f} MiB as they arrive, and {peak_mebibytes(operator):.0f} MiB after a restart")


def main() -> None:
    with load_rig.empty_rig() as rig, rig.operator(api := rig.namespace("team")) as operator:
        _report("An empty cluster", rig, operator)
        for nodes in _SIZES:
            _fill(rig, api, operator, nodes)
            _report(f"{nodes} nodes, and {nodes} running jobs of {_WORKERS} workers", rig, operator)
        in_parallel(lambda n: submit(api, f"waiting-{n}", **mixed_spec(n)), range(_WAITING_JOBS))
        operator.wait_until(lambda: _in_phase(operator, "Pending") == _WAITING_JOBS, timeout=180)
        _report(f"The same, and {_WAITING_JOBS} waiting jobs", rig, operator)


if __name__ == "__main__":
    main()
