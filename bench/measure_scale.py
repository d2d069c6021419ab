"""The operator with a thousand jobs, beside a bare script that makes the same requests."""

import argparse
import time

from bench.figures import peak_megabytes, verdict
from bench.scale_rig import Cost, Operator, Rig, job_name, measuring
from bench.stand_in_workers import Training
from dev.cluster.api import Api
from dev.cluster.control_plane import control_plane
from dev.host.processes import in_parallel
from dev.host.waiting import wait_for
from trainwarden.api.names import RESTART_ANNOTATION

_JOBS = 1000
_WORKERS = 4
_NODES = 500
_OTHER_PODS = 10_000
_HANGS = 50
_HANG_TIMEOUT = 60
_STEADY_SECONDS = 186  # three resyncs; they run in batches, which a shorter time would count unevenly
_REQUESTS = "trainwarden_api_requests_total"


def measure_growth(rig: Rig) -> None:
    def burst(jobs: int, nodes: int) -> None:
        rig.grow(nodes)
        api = rig.namespace(f"growth-{jobs}-{nodes}")
        with rig.operator(api) as operator, measuring(operator, costs):
            rig.submit(api, operator, range(jobs))

    costs: list[Cost] = []
    for jobs, nodes in ((200, _NODES // 10), (200, _NODES), (2000, _NODES)):
        burst(jobs, nodes)
    _compare("200 jobs on 50 nodes against 500", 10, *costs[:2])
    _compare("200 jobs against 2,000", 10, *costs[1:])
    _compare("Starting and restarting 4 workers against 256", 64, _restart_of(rig, 4), _restart_of(rig, 256))


def _restart_of(rig: Rig, workers: int) -> Cost:
    api, costs = rig.namespace(f"workers-{workers}"), list[Cost]()
    with rig.operator(api) as operator, measuring(operator, costs):
        rig.submit(api, operator, range(1), workers=workers)
        rig.workers.start(api, api.list("Job"), rig.nodes)
        api.wait("TrainingJob", job_name(0), lambda job: job["status"]["progress"])
        api.patch("TrainingJob", job_name(0), {"metadata": {"annotations": {RESTART_ANNOTATION: "1"}}})
        commands = rig.workers.trainings[job_name(0)].commands
        wait_for(lambda: sum(each.run == 2 for each in list(commands.values())) == workers)
    in_parallel(lambda pod: api.delete("Pod", pod["metadata"]["name"], grace=0), api.list("Pod"))
    return costs[0]


def _compare(title: str, work: int, small: Cost, large: Cost) -> None:
    print(f"{title} ({work} x the work):")
    for name, unit in (("seconds", "s"), ("cpu_seconds", "s of CPU"), ("megabytes", "MB more")):
        few, many = getattr(small, name), getattr(large, name)
        ratio = f"{many / few:.1f} x {verdict(many <= work * few)}" if few else "no ratio"
        print(f"  {few:.2f} against {many:.2f} {unit}: {ratio}")


def measure_burst(rig: Rig) -> Api:
    rig.grow(_NODES)
    api, other, costs = rig.namespace("fleet"), rig.namespace("bare"), list[Cost]()
    with rig.operator(api) as operator:
        before = operator.count(_REQUESTS)
        with measuring(operator, costs):
            rig.submit(api, operator, range(_JOBS), workers=_WORKERS)
        requests = (operator.count(_REQUESTS) - before) / _JOBS
    rig.take_sample(api)
    with rig.bare(other, "place") as script, measuring(script, costs):
        rig.submit(other, script, range(_JOBS), workers=_WORKERS)
    ours, bare = costs
    wall, cpu = ours.seconds / bare.seconds, ours.cpu_seconds / bare.cpu_seconds
    print(f"{_JOBS} jobs at once, until each has its Job: {ours.seconds:.1f} s; bare: {bare.seconds:.1f} s")
    print(f"  {wall:.2f} x (target: 1.25 x) {verdict(wall <= 1.25)}")
    each, bare_each = (1000 * cost.cpu_seconds / _JOBS for cost in costs)
    print(f"CPU for each: {each:.1f} ms; bare: {bare_each:.1f} ms")
    print(f"  {cpu:.1f} x (target: 3 x) {verdict(cpu <= 3)}")
    print(f"Requests for each: {requests:.2f}; bare: 4 (target: 5) {verdict(requests <= 5)}")
    return api


def measure_fleet(rig: Rig, api: Api) -> None:
    stall = {"spec": {"stall": {"timeout": f"{_HANG_TIMEOUT}s"}}}
    in_parallel(lambda number: api.patch("TrainingJob", job_name(number), stall), range(_HANGS))
    rig.add_other_pods(_OTHER_PODS)
    with rig.operator(api) as operator:
        rig.workers.start(api, api.list("Job"), rig.nodes)
        wait_for(lambda: _all_advance(api), timeout=600, what="every job to advance")
        _measure_restart(rig, api, operator)
        _measure_steady(operator)
        _measure_hangs(operator, [rig.workers.trainings[job_name(number)] for number in range(_HANGS)])
        memory = peak_megabytes(operator.pid)
        print(f"Peak memory through all that: {memory:.0f} MB (target: 175 MB) {verdict(memory <= 175)}")
    began, costs = time.monotonic(), list[Cost]()
    with rig.bare(api, "poll") as script:
        listing = time.monotonic() - began
        with measuring(script, costs):
            time.sleep(_STEADY_SECONDS / 3)
        share, memory = costs[0].cpu_seconds / costs[0].seconds, peak_megabytes(script.pid)
    print(f"Bare: lists all in {listing:.1f} s, then takes {share:.1%} of a core and {memory:.0f} MB")


def _all_advance(api: Api) -> bool:
    time.sleep(3)  # the list is costly
    return all(job["status"].get("reason") == "Advancing" for job in api.list("TrainingJob"))


def _measure_restart(rig: Rig, api: Api, operator: Operator) -> None:
    trainings = rig.workers.trainings.values()
    operator.stop()
    for each in trainings:
        each.asked = 0
    began = time.monotonic()
    operator.start()
    wait_for(lambda: all(each.asked for each in trainings), timeout=300)
    first, *_, last = sorted(each.asked - began for each in trainings)
    print(f"After a restart it works in {first:.1f} s (target: 10 s) {verdict(first <= 10)}")
    print(f"  and has looked at every job in {last:.1f} s")
    jobs = api.list("TrainingJob")
    disturbed = sum(job["status"]["reason"] != "Advancing" or job["status"]["attempt"] > 1 for job in jobs)
    disturbed += sum(bool(each.commands) for each in trainings)
    print(f"  Jobs disturbed: {disturbed} {verdict(not disturbed)}")


def _measure_steady(operator: Operator) -> None:
    def every_pod_is_patched() -> bool:
        time.sleep(3)  # a scrape is costly
        return operator.count(_REQUESTS, method="PATCH") >= _JOBS * _WORKERS

    operator.wait_until(every_pod_is_patched, timeout=240)
    before, costs = operator.count(_REQUESTS, method="PUT"), list[Cost]()
    with measuring(operator, costs):
        time.sleep(_STEADY_SECONDS)
    writes = (operator.count(_REQUESTS, method="PUT") - before) / _JOBS / (costs[0].seconds / 60)
    share = costs[0].cpu_seconds / costs[0].seconds
    print(f"Steady: {share:.1%} of a core (target: 12%) {verdict(share <= 0.12)}")
    print(f"  {writes:.2f} status writes a minute for each job (target: 1) {verdict(writes <= 1)}")
    with measuring(operator, costs):
        operator.count(_REQUESTS)
    print(f"  A scrape of /metrics takes {costs[1].cpu_seconds:.2f} s of CPU more")


def _measure_hangs(operator: Operator, trainings: list[Training]) -> None:
    hung = time.monotonic()
    for each in trainings:
        each.hung = hung
    operator.wait_until(lambda: all(len(each.stops) == _WORKERS for each in trainings), _HANG_TIMEOUT + 30)
    delays = sorted(max(each.stops.values()) - hung - _HANG_TIMEOUT for each in trainings)
    print(f"{_HANGS} hang at once: restarts begin {delays[0]:.1f} to {delays[-1]:.1f} s after the deadline")
    print(f"  (target: 5 s) {verdict(0 <= delays[0] <= delays[-1] <= 5)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["growth", "burst", "fleet"], action="append")
    parts = parser.parse_args().only or ["growth", "fleet"]
    with control_plane(controllers=False) as plane:
        rig = Rig(plane)
        if "growth" in parts:
            measure_growth(rig)
        if "burst" in parts or "fleet" in parts:
            api = measure_burst(rig)
        if "fleet" in parts:
            measure_fleet(rig, api)


if __name__ == "__main__":
    main()
