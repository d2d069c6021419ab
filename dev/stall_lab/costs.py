"""What the hook and the flight recorder cost a real PyTorch job. Each check prints, and says if it passed."""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from dev import SetupError
from dev.local.pod import LocalPod
from dev.stall_lab.trials import PROGRAMS, Lab

_TARGET = 0.01


def _run(lab: Lab, name: str, *, hook: bool) -> list[float]:
    with tempfile.TemporaryDirectory() as folder, LocalPod(lab.payload, Path(folder)) as pod:
        env = lab.variables() | pod.saving_variables() | ({} if hook else {"TORCH_FR_BUFFER_SIZE": "0"})
        options = ["--hold=0", *([] if hook else ["--no-hook"])]
        pod.start(lab.python, PROGRAMS / "costs.py", name, options=options, env=env, is_init=False)
        if pod.exit_code(timeout=400):
            raise SetupError(f"costs.py {name} failed:\n{pod.stderr()[-2000:]}")
        return [float(word) for word in (pod.root / "figures").read_text().split()]


def _report(text: str, share: float) -> bool:
    print(f"{text}: {share:.2%} (target: under 1%) {'met' if share < _TARGET else 'MISSED'}")
    return share < _TARGET


def check_compiled_model(lab: Lab) -> bool:
    training, evaluating = _run(lab, "compiled", hook=True)
    beside = "The hook's CPU beside a 32-layer compiled model"
    return _report(f"{beside} that trains", training) & _report(f"{beside} that evaluates", evaluating)


def check_ddp_step(lab: Lab, rounds: int) -> bool:
    # Both at once, so that they meet the same noise. Each mostly sleeps.
    with ThreadPoolExecutor(2) as pool:
        measure = partial(pool.map, lambda hook: _run(lab, "ddp", hook=hook)[0])
        pairs = [list(measure((False, True))) for _ in range(rounds)]
    off, on = (statistics.median(side) for side in zip(*pairs, strict=True))
    each = ", ".join(f"{with_hook / without - 1:+.2%}" for without, with_hook in pairs)
    print(f"A DDP step: {off * 1e3:.3f} ms, and {on * 1e3:.3f} ms with hook and recorder. By round: {each}")
    return _report(
        "Hook and recorder together, as wall time",
        statistics.median(hooked / plain for plain, hooked in pairs) - 1,
    )


def check_cuda_graph(lab: Lab) -> bool:
    (plain, _), (hooked, quiet) = (_run(lab, "cuda_graph", hook=hook) for hook in (False, True))
    print(f"A CUDA graph: weights {plain}, and {hooked} with the hook; last progress {quiet:.1f} s ago")
    return plain == hooked and quiet < 1
