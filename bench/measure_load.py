"""Whether a long queue, a large job or costly specs hold up the Lease, a probe or a restart."""

import argparse
import itertools
import json
import os
import statistics
import time
from collections.abc import Callable, Sequence

from bench import load_rig
from bench.figures import verdict
from bench.load_rig import STALL_SECONDS, mixed_spec, peak_mebibytes, probing, restart_delay, run, submit
from bench.scale_rig import Operator, Rig, job_name
from bench.stand_in_workers import Training
from dev.cluster.api import Api, Object
from dev.host.processes import in_background, in_parallel
from dev.host.waiting import wait_for
from trainwarden.api.job_spec import MAX_WORKERS
from trainwarden.manifests.pod import MAX_NODE_TERMS
from trainwarden.protocol.waits import WaitKind

_NODES = 1000
_TAGGED_JOBS = 1000
_WAITING_JOBS = 3000
_HANGS = 6  # beside each kind of load, one after another
_FAT_WORKERS = 128
# As with the default timeout, the poll at the deadline then comes long after the one before.
_LONG_STALL_SECONDS = 20
_LONG_STALL = {"timeout": f"{_LONG_STALL_SECONDS}s"}
_FEW_JOBS = 30
_SPLIT_NODES = 3 + 2 * (STALL_SECONDS + _HANGS)  # enough to come free until the last hang is due
_COUNTED_SECONDS = 10  # at least, so that writes which are put off count too
_BYSTANDER = "running-"
_SPARE_NODE = "spare"  # of the other vendor, so that no waiting job can use it
_ON_SPARE_NODE = [{"vendor": "ROCm"}]


def _report(what: str, figure: float, target: float, unit: str = " s", digits: int = 2) -> None:
    print(f"  {what}: {figure:.{digits}f}{unit} (target: {target:g}{unit}) {verdict(figure <= target)}")


def _report_lease_and_probes(operator: Operator, probes: Sequence[float]) -> None:
    kept = operator.running and operator.count("trainwarden_leader") == 1 and "Lease" not in operator.log()
    print(f"  Every renewal of the Lease succeeded: {'yes' if kept else 'no'} {verdict(kept)}")
    _report("The slowest liveness probe", max(probes), 1)


def _bystanders(rig: Rig, api: Api, count: int) -> list[Training]:
    def start(number: int) -> None:
        trainings.append(run(rig, api, f"{_BYSTANDER}{number}", [_SPARE_NODE], accelerators=_ON_SPARE_NODE))

    trainings: list[Training] = []
    rig.plane.add_node(_SPARE_NODE, "ROCm", gpus=256)
    in_parallel(start, range(count))
    return trainings


def _hang_in_turn(trainings: Sequence[Training], first_deadline: float, apart: float) -> None:
    """Each hangs in time for its deadline, which is on the monotonic clock."""
    assert first_deadline >= time.monotonic() + STALL_SECONDS - 0.1
    for number, training in enumerate(trainings):
        training.hung = first_deadline + number * apart - STALL_SECONDS


def measure_tags(rig: Rig) -> None:
    load_rig.fill(rig, _NODES)
    _start_beside(rig, rig.namespace("alike"), "identical jobs", lambda _: _tagged_spec(0))
    _start_beside(rig, rig.namespace("mixed"), "mixed jobs with their own image tags", _tagged_spec)


def _tagged_spec(number: int) -> Object:
    spec = mixed_spec(number)
    spec["accelerators"].insert(0, {"vendor": "ROCm", "image": f"example.com/rocm:{number}"})
    return spec


def _start_beside(rig: Rig, api: Api, what: str, spec_of: Callable[[int], Object]) -> None:
    print(f"Starting beside {_TAGGED_JOBS} {what}, on {_NODES} full nodes:")
    in_parallel(lambda n: submit(api, job_name(n), **spec_of(n)), range(_TAGGED_JOBS))
    with rig.operator(api) as operator:
        began = time.monotonic()
        with probing(operator) as probes:
            operator.wait_until(lambda: _status_writes(operator) >= _TAGGED_JOBS)
            seconds = time.monotonic() - began
            load_rig.wait_until_quiet(operator)
        told = sum("phase" in job.get("status", {}) for job in api.list("TrainingJob"))
        print(f"  Jobs with a status: {told}, after {seconds:.1f} s {verdict(told == _TAGGED_JOBS)}")
        _report_lease_and_probes(operator, probes)


def _spec_at_the_limits(number: int) -> Object:
    """No node meets any term, and only a term's last expression tells. Its variables are all references."""
    absent = [{"key": f"absent-{key}", "operator": "DoesNotExist"} for key in range(23)]
    terms = [
        {"matchExpressions": [*absent, {"key": f"needed-{number}-{term}", "operator": "Exists"}]}
        for term in range(MAX_NODE_TERMS)
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {
        "workers": MAX_WORKERS,
        "framework": "TensorFlow",
        "accelerators": [
            {"vendor": "CUDA", "image": f"example.com/{number}:{tag}", "env": [{"name": "A", "value": "a"}]}
            for tag in range(8)
        ],
        "env": [{"name": f"SETTING_{each}", "value": "$(A)" * 1000} for each in range(256)],
        "args": [f"--option-{each}" for each in range(1024)],
        "template": {"spec": {"affinity": {"nodeAffinity": required}}},
    }


def _spec_over_the_limits(_: int) -> Object:
    """The API server stores it, since it does not look into a template."""
    return {"template": {"spec": {"tolerations": [[]] * 450_000}}}


def measure_limits(rig: Rig) -> None:
    load_rig.fill(rig, _NODES)
    api, tenant, names = rig.namespace("team"), rig.namespace("tenant"), itertools.count()

    def time_a_placement() -> float:
        began, name = time.monotonic(), f"new-{next(names)}"
        submit(api, name, accelerators=_ON_SPARE_NODE, resources={"requests": {"cpu": "10m"}})
        load_rig.job_of(api, name)
        return time.monotonic() - began

    def submit_five(spec_of: Callable[[int], Object], reason: str) -> None:
        in_parallel(lambda n: submit(tenant, f"{reason.lower()}-{n}", **spec_of(n)), range(5))
        for number in range(5):
            load_rig.wait_for_event(tenant, f"{reason.lower()}-{number}", reason)

    def beside_five(
        what: str, spec_of: Callable[[int], Object], reason: str, hanging: list[Training]
    ) -> None:
        print(f"Beside five jobs {what}, from one tenant:")
        _hang_in_turn(hanging, first_deadline := time.monotonic() + STALL_SECONDS, apart=0.5)
        time.sleep(first_deadline - time.monotonic())
        with probing(operator) as probes:
            submitted, placements = in_background(lambda: submit_five(spec_of, reason)), [time_a_placement()]
            while not submitted.done():
                placements.append(time_a_placement())
            submitted.result()
            restart = max(map(restart_delay, hanging))
        _report(f"Added to the slowest of {len(placements)} placements", max(placements) - usual_placement, 1)
        _report(f"Added to the slowest of {_HANGS} restarts", restart - usual_restart, 1)
        _report_lease_and_probes(operator, probes)

    with rig.operator(api, tenant) as operator:
        alone, *trainings = _bystanders(rig, api, 1 + 2 * _HANGS)
        alone.hung = time.monotonic()
        usual_placement = statistics.median(time_a_placement() for _ in range(5))
        usual_restart = restart_delay(alone)
        print(f"On {_NODES} full nodes and a spare one, a job is placed in {usual_placement:.2f} s")
        print(f"  and a hang is restarted in {usual_restart:.2f} s")
        beside_five("at the limits", _spec_at_the_limits, "NoMatchingNodes", trainings[:_HANGS])
        beside_five("far over the limits", _spec_over_the_limits, "InvalidSpec", trainings[_HANGS:])


def _status_writes(operator: Operator) -> int:
    return int(operator.count("trainwarden_api_requests_total", method="PUT"))


def _report_writes(what: str, rig: Rig, operator: Operator, change: Callable[[], object]) -> None:
    """As the API server has logged them, without the progress of the jobs that run all along."""
    with rig.plane.audit_log.open() as log:
        log.seek(0, os.SEEK_END)
        change()
        time.sleep(_COUNTED_SECONDS)
        load_rig.wait_until_quiet(operator)
        targets = [json.loads(line).get("objectRef", {}) for line in log if line.endswith("\n")]
    names = [each["name"] for each in targets if each.get("subresource") == "status"]
    writes = sum(not name.startswith(_BYSTANDER) for name in names)
    _report(f"Status writes when {what}", writes, 20, "", 0)


def measure_queue(rig: Rig) -> None:
    holders, api = load_rig.fill(rig, _NODES, split=_SPLIT_NODES), rig.namespace("team")

    def submit_mixed(numbers: range) -> None:
        in_parallel(lambda n: submit(api, job_name(n), **mixed_spec(n)), numbers)

    def free(pod: str) -> None:
        holders.delete("Pod", pod, grace=0)

    def report_restarts(when: str, trainings: list[Training]) -> None:
        _report(f"The slowest of {_HANGS} restarts {when}", max(map(restart_delay, trainings)), 2)

    with rig.operator(api) as operator:
        alone, *trainings = _bystanders(rig, api, 1 + 4 * _HANGS)
        at_quiet_start, in_burst, in_churn, at_start = (trainings[part::4] for part in range(4))
        print(f"{1 + _FEW_JOBS} waiting jobs, on {_NODES} full nodes:")
        submit(api, "first", gpusPerWorker=8)
        api.wait("TrainingJob", "first", lambda job: job["status"]["reason"])
        submit_mixed(range(_FEW_JOBS))
        alone.hung = time.monotonic()
        print(f"  From a hang's deadline to the restart: {restart_delay(alone):.2f} s")
        _report_writes("a GPU is freed, and no job can start", rig, operator, lambda: free("one-1"))
        _report_overdue_restarts(operator, at_quiet_start)

        print(f"{_WAITING_JOBS} waiting jobs:")
        with probing(operator) as probes:
            _hang_in_turn(in_burst, time.monotonic() + STALL_SECONDS, apart=2)
            submit_mixed(range(_FEW_JOBS, _WAITING_JOBS - 1))
            report_restarts("while they are submitted", in_burst)
            operator.wait_until(lambda: _status_writes(operator) >= _WAITING_JOBS - _FEW_JOBS)
            load_rig.wait_until_quiet(operator)

            placed = len(api.list("Job"))
            _report_writes("a GPU is freed, and no job can start", rig, operator, lambda: free("one-2"))
            free("seven-0")
            load_rig.wait_until_quiet(operator)
            assert len(api.list("Job")) == placed, "a job has taken GPUs from the first in the queue"
            _report_writes("a GPU is freed, and a job starts", rig, operator, lambda: free("one-0"))
            assert api.get("Job", "first-1")

            _hang_in_turn(in_churn, time.monotonic() + STALL_SECONDS, apart=1)
            for number in range(3, _SPLIT_NODES):
                free(f"one-{number}")
                free(f"seven-{number}")
                time.sleep(0.5)
            report_restarts("while a node comes free twice a second", in_churn)
            print(f"  Jobs placed on those nodes: {len(api.list('Job')) - placed - 1}")
        _report_lease_and_probes(operator, probes)
        _report_overdue_restarts(operator, at_start)


def _report_overdue_restarts(operator: Operator, trainings: list[Training]) -> None:
    operator.stop()
    began = time.monotonic()
    for training in trainings:
        training.hung = began - STALL_SECONDS
    operator.start()
    slowest = max(map(restart_delay, trainings))
    print(f"  From the start of a new operator to the last of {_HANGS} overdue restarts: {slowest:.1f} s")


def measure_workers(rig: Rig) -> None:
    cases = [
        (2, "PyTorch", WaitKind.COMPUTING, "every rank says where it waits"),
        (MAX_WORKERS, "PyTorch", WaitKind.COMPUTING, "every rank says where it waits"),
        (MAX_WORKERS, "PyTorch", WaitKind.HOLDING_GIL, "one rank holds the GIL, so stacks are read first"),
        # Its pods are the largest, since each names all the others.
        (MAX_WORKERS, "TensorFlow", None, "no rank says where it waits, so stacks are read first"),
    ]
    rig.grow(len(cases) * MAX_WORKERS // 8)
    for number, (workers, framework, late_rank, how) in enumerate(cases):
        print(f"A {framework} job of {workers} workers hangs, and {how}:")
        api, nodes = rig.namespace(f"team-{number}"), rig.node_names[number :: len(cases)]
        with rig.operator(api) as operator:
            training = run(rig, api, "large", nodes, workers=workers, framework=framework, stall=_LONG_STALL)
            training.late_rank = late_rank
            with probing(operator) as probes:
                _report("From the deadline until the last is stopped", _time_a_restart(training), 3)
            _report_lease_and_probes(operator, probes)


def _time_a_restart(training: Training) -> float:
    training.hung, workers = time.monotonic(), len(training.indexes)
    wait_for(lambda: len(training.starts) == workers, timeout=120, what="every worker to run again")
    deadline = training.hung + _LONG_STALL_SECONDS
    print(f"  From the deadline until all run again: {max(training.starts.values()) - deadline:.2f} s")
    return max(training.stops.values()) - deadline


def measure_spec(rig: Rig) -> None:
    fat = [{"name": f"E{number}", "value": "x" * 2**17} for number in range(11)]
    rig.grow(2 * _FAT_WORKERS // 8)
    for number, (size, env) in enumerate([("small", []), ("1.4 MB", fat)]):
        print(f"A job of {_FAT_WORKERS} workers with a {size} spec:")
        api, nodes = rig.namespace(f"team-{number}"), rig.node_names[number::2]
        with rig.operator(api) as operator:
            training = run(rig, api, "fat", nodes, workers=_FAT_WORKERS, env=env, stall=_LONG_STALL)
            _report("Peak memory of the operator that starts it", peak_mebibytes(operator), 250, " MiB", 0)
        with rig.operator(api) as operator:
            with probing(operator) as probes:
                _time_a_restart(training)
                load_rig.wait_until_quiet(operator)
            _report("Of one that starts beside it, and restarts it", peak_mebibytes(operator), 250, " MiB", 0)
            _report_lease_and_probes(operator, probes)


_CASES = {
    "tags": measure_tags,
    "limits": measure_limits,
    "queue": measure_queue,
    "workers": measure_workers,
    "spec": measure_spec,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=_CASES, action="append")
    for case in parser.parse_args().only or _CASES:
        with load_rig.empty_rig(audited=case == "queue") as rig:
            _CASES[case](rig)


if __name__ == "__main__":
    main()
