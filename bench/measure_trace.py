"""How much a trace slows a step: one running job, traced and left alone in turn. Needs root, and 4 minutes.

As with `kubectl trainwarden trace`, the Python profile is taken meanwhile.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from bench.figures import verdict
from dev.host.processes import spawn
from dev.host.waiting import wait_for
from dev.local.pod import LocalPod, build_payload
from dev.toolchain import ebpf, tools
from dev.tracing import LocalNode, is_attached
from trainwarden.model.trace import Recording
from trainwarden.protocol import layout, requests, traces

_ROUNDS = 15
_WINDOW_SECONDS = 2
_SETTLE_SECONDS = 0.5  # for the uprobes to be attached

_TRAINER = """
import os, time, torch
class Files(torch.utils.data.Dataset):
    def __len__(self):
        return 10**8
    def __getitem__(self, number):
        with open(f"samples/{number % 64}", "rb") as file:
            return torch.frombuffer(bytearray(file.read()), dtype=torch.float32)
model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(6)))
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
for batch in torch.utils.data.DataLoader(Files(), batch_size=64, num_workers=int("RANK" not in os.environ)):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
    if os.environ.get("RANK", "0") == "0":
        print(time.monotonic(), flush=True)
"""
_CALLS = 20_000
_SYSTEM_CALLS = f"""
import os, time
file = os.open("samples/0", os.O_RDONLY)
while True:
    for _ in range({_CALLS}):
        os.pread(file, 1, 0)
    print(time.monotonic(), flush=True)
"""

_Window = tuple[float, float]


def _untraced() -> _Window:
    start = time.monotonic()
    time.sleep(_WINDOW_SECONDS)
    return start, time.monotonic()


def _traced(node: LocalNode, pod: LocalPod, *, with_profile: bool) -> _Window:
    seconds = _WINDOW_SECONDS + 1
    with spawn(node.recorder(seconds), env=os.environ | ebpf.variables(), stdout=subprocess.PIPE) as recorder:
        wait_for(lambda: is_attached(recorder.pid), what="the recorder to attach")
        if with_profile:
            request = requests.PodRequest(profile=requests.number_at(time.time()), seconds=seconds)
            (pod.root / layout.REQUEST_FILE).write_text(request.encode())
        time.sleep(_SETTLE_SECONDS)
        window = _untraced()
        recording = Recording.model_validate_json(traces.unpack(recorder.communicate(timeout=60)[0]))
    if recording.notes or not any(process.files for process in recording.processes):
        sys.exit(f"the trace is not whole: {recording.notes}")
    if with_profile:
        wait_for(lambda: requests.is_answered(pod.stderr(), "profile", request.profile), what="the profile")
    return window


def _steps(payload: Path, folder: Path, command: list[str], rounds: int, *, hook: bool) -> list[float]:
    """The median step of each window: untraced, traced, untraced, and so on."""
    node = LocalNode(folder / "node")
    with LocalPod(payload, folder) as pod:
        (folder / "samples").mkdir()
        for number in range(64):
            (folder / f"samples/{number}").write_bytes(b"\0\0\x80\x3f" * 512)
        (folder / "train.py").write_text(_TRAINER)
        env = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        pod.start(*command, options=[] if hook else ["--no-hook"], env=env, through=node.container())
        wait_for(lambda: pod.stdout().count("\n") > 100, timeout=180, what="the first steps")
        windows = [_untraced()]
        for _ in range(rounds):
            windows += [_traced(node, pod, with_profile=hook), _untraced()]
        ends = [float(end) for end in re.findall(r"^([\d.]+)\n", pod.stdout(), re.MULTILINE)]
    within = [[end for end in ends if start <= end <= stop] for start, stop in windows]
    return [statistics.median(after - before for before, after in pairwise(each)) for each in within]


def _report(title: str, steps: list[float]) -> None:
    """Each traced window against the two beside it. The noise is the same figure with no trace between."""
    plain, traced = steps[::2], steps[1::2]
    slower = [step / statistics.mean(plain[at : at + 2]) - 1 for at, step in enumerate(traced)]
    noise = [plain[at] / statistics.mean(plain[at - 1 : at + 2 : 2]) - 1 for at in range(1, len(plain) - 1)]
    low, median, high = statistics.quantiles(slower)
    quiet_low, _, quiet_high = statistics.quantiles(noise)
    print(
        f"{title}: a step of {statistics.median(plain) * 1000:.1f} ms is {median:+.1%} when traced "
        f"(quartiles {low:+.1%} to {high:+.1%}, n={len(slower)}; "
        f"noise {quiet_low:+.1%} to {quiet_high:+.1%}) "
        f"(target: under 3%) {verdict(median < 0.03)}",
        flush=True,
    )


def main() -> None:
    if os.geteuid():
        print("Tracing is not measured: loading eBPF programs needs root")
        return
    python = str(tools.environment("pytorch") / "bin/python")
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        payload = build_payload(folder / "payload")
        for number, (title, launch) in enumerate(
            {"One rank and a loader": [], "Two ranks on Gloo": torchrun}.items()
        ):
            _report(
                title,
                _steps(payload, folder / str(number), [python, *launch, "train.py"], _ROUNDS, hook=True),
            )
        steps = _steps(payload, folder / "calls", [python, "-c", _SYSTEM_CALLS], 5, hook=False)
        plain, traced = (statistics.median(each) / _CALLS * 1e6 for each in (steps[::2], steps[1::2]))
        print(f"The worst case, a loop of one-byte reads: {plain:.2f} us each, and {traced:.2f} us traced")


if __name__ == "__main__":
    main()
