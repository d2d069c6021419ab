"""The overhead in a training pod: the hook's share of a step, and the collector's memory and CPU."""

import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from bench.figures import cpu_seconds, peak_megabytes, verdict
from dev.host.processes import Process
from dev.host.waiting import wait_for
from dev.local.pod import LocalPod, build_payload
from dev.stall_lab import costs
from dev.stall_lab.trials import Lab
from dev.toolchain import tools
from trainwarden.protocol import layout

_ROUNDS = 5
_STEP_SECONDS = 0.010
_WATCH_SECONDS = 30
_RANKS = 8

# The hook's cost is the same whatever the size of the model, so it is measured on the smallest one, where
# it stands out of the noise. The CPU time is the whole process's, the hook's own thread included.
_STEPS = """
import statistics, time, torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
loader = torch.utils.data.DataLoader([torch.ones(2)] * 200, batch_size=None)
costs = []
for _ in range(60):
    before = time.process_time()
    for batch in loader:
        model(batch).sum().backward()
        optimizer.step()
    costs.append((time.process_time() - before) / len(loader))
before = time.process_time()
time.sleep(3)
print(statistics.quantiles(costs, n=10)[0], (time.process_time() - before) / 3)
"""
# Rank 0 waits in a collective for most of each 10 ms step, and the recorder's buffer is full. The minute
# covers a dump, which is due only every five. As `nccl`, the hook takes Gloo's recorder for NCCL's, and so
# looks twice for each sample.
_COLLECTIVES = """
import os, sys, time, torch, torch.distributed as dist
optimizer, rank, c10d = torch.optim.SGD([torch.ones(1)]), int(os.fork() == 0), torch._C._distributed_c10d
sys.modules["_trainwarden_hook.collectives"]._SIZING_SECONDS = 60
if sys.argv[1] == "nccl":
    c10d._dump_nccl_trace_json, c10d._dump_nccl_trace = c10d._dump_fr_trace_json, c10d._dump_fr_trace
dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
def train(steps):
    for _ in range(steps):
        optimizer.step()
        time.sleep(0.009 if rank else 0.002)
        dist.all_reduce(torch.ones(1000))
    stats = sys.modules["_trainwarden_hook.stats"]
    with open(f"/proc/self/task/{int(stats.values[stats.WATCHER_ID])}/schedstat") as file:
        return int(file.read().split()[0]) / 1e9, time.monotonic()
(before, began), (after, ended) = train(2000), train(6000)
if rank == 0:
    print((after - before) / (ended - began))
    os.wait()
"""
_RANK = """
import time, tqdm
for step in tqdm.trange(10**6, disable=True):
    time.sleep(0.01)
"""


def _hook_cost(payload: Path, folder: Path, python: Path) -> None:
    numbers = count()

    def run(*options: str) -> tuple[float, float]:
        with LocalPod(payload, folder / f"hook-{next(numbers)}") as pod:
            env = {"OMP_NUM_THREADS": "1", **pod.saving_variables()}
            pod.start(python, "-c", _STEPS, options=[*options, "--hold=0"], env=env)
            if pod.exit_code():
                sys.exit(pod.stderr())
            per_step, per_second = map(float, pod.stdout().split())
            return per_step, per_second

    pairs = [(run("--no-hook"), run()) for _ in range(_ROUNDS)]
    off, on = (statistics.median(pair[side][0] for pair in pairs) for side in (0, 1))
    sampling = statistics.median(with_hook[1] - without[1] for without, with_hook in pairs)
    share = (on - off) / _STEP_SECONDS + sampling
    print(f"A minimal step's CPU time: {off * 1e6:.1f} us, and {on * 1e6:.1f} us hooked (n={_ROUNDS})")
    print(f"The hook's thread, while it samples stacks: {sampling:.3%} of a core")
    print(f"Both together on a 10 ms step: {share:.2%} (target: under 1%) {verdict(share < 0.01)}")
    for backend, thread in _thread_beside_collectives(payload, folder, python).items():
        share = (on - off) / _STEP_SECONDS + thread
        print(
            f"The thread while it also measures collectives, as for {backend}: {thread:.3%}; together: "
            f"{share:.2%} (target: under 1%) {verdict(share < 0.01)}"
        )


def _thread_beside_collectives(payload: Path, folder: Path, python: Path) -> dict[str, float]:
    with ExitStack() as stack:
        pods = {name: stack.enter_context(LocalPod(payload, folder / name)) for name in ("gloo", "nccl")}
        for name, pod in pods.items():
            env = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
            pod.start(python, "-c", _COLLECTIVES, name, options=["--hold=0"], env=env)
        for pod in pods.values():
            if pod.exit_code(timeout=400):
                sys.exit(pod.stderr())
        return {name: float(pod.stdout().split()[-1]) for name, pod in pods.items()}


def _collector_cost(payload: Path, folder: Path, python: Path) -> None:
    idle = Process([sys.executable, "-c", "import time; time.sleep(600)"], folder / "idle.log")
    with idle, LocalPod(payload, folder / "collector") as pod:
        for number in range(200):
            (pod.checkpoints / f"shard-{number}").touch()
        pod.start_collector()
        pod.start("sh", "-c", f'for rank in $(seq {_RANKS}); do "$0" -c "$1" & done; wait', python, _RANK)
        wait_for(pod.stats, lambda stats: sum(each.loop_steps > 0 for each in stats) == _RANKS)
        pids = {"collector": pod.collector.pid, "launcher": pod.launcher_pid}
        before, started = {name: cpu_seconds(pid) for name, pid in pids.items()}, time.monotonic()
        for second in range(_WATCH_SECONDS):
            with pod.progress_file.open("a") as file:
                file.write(f'{{"step": {second}, "loss": 0.5}}\n')
            if second % 5 == 0:
                pod.get(layout.STATE_PATH), pod.get(layout.METRICS_PATH)
            time.sleep(1)
        seconds = time.monotonic() - started
        cpu = {name: (cpu_seconds(pid) - before[name]) / seconds for name, pid in pids.items()}
        memory = peak_megabytes(pod.collector.pid)
        print(
            f"For {_WATCH_SECONDS} s, with {_RANKS} ranks, 200 checkpoint files and two requests every 5 s:"
        )
        print(
            f"Collector's peak memory: {memory:.1f} MB; idle Python: {peak_megabytes(idle.pid):.1f} MB "
            f"(target: under 40 MB) {verdict(memory < 40)}"
        )
        share = cpu["collector"]
        print(f"Collector's CPU: {share:.2%} of a core (target: under 0.5%) {verdict(share < 0.005)}")
        print(f"Launcher: {peak_megabytes(pids['launcher']):.1f} MB and {cpu['launcher']:.2%} of a core")


def main() -> None:
    python = tools.environment("pytorch") / "bin/python"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        payload = build_payload(folder / "payload")
        _hook_cost(payload, folder, python)
        lab = Lab(payload, folder / "lab", python, backend="gloo")
        costs.check_compiled_model(lab)
        costs.check_ddp_step(lab, rounds=9)
        _collector_cost(payload, folder, python)


if __name__ == "__main__":
    main()
