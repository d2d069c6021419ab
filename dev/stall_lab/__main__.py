"""`make test-gpu`: the hangs, the pauses and the hook's cost, on whatever GPUs this machine has."""

import dataclasses
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dev.host.processes import run
from dev.local.pod import build_payload
from dev.stall_lab import costs
from dev.stall_lab.trials import HANGS, PAUSES, Lab, report
from dev.toolchain import cache

# Without starting CUDA, as the programs fork their ranks.
_DESCRIBE = "import torch; print(torch.__version__, torch.cuda.device_count())"


def _find_pytorch() -> tuple[Path, str, int]:
    """The interpreter, PyTorch's version, and the number of GPUs."""
    chosen = os.environ.get("TORCH_PYTHON")
    for python in (
        [Path(chosen)] if chosen else [Path(sys.executable), *cache.root().glob("pytorch-*/bin/python")]
    ):
        try:
            version, gpus = subprocess.check_output(
                [python, "-c", _DESCRIBE], stderr=subprocess.DEVNULL, text=True, timeout=120
            ).split()
        except (OSError, subprocess.SubprocessError):
            continue
        return python, version, int(gpus)
    sys.exit(f"{chosen or sys.executable} cannot import torch. Set TORCH_PYTHON to a Python that can.")


def main() -> None:
    began, (python, version, gpus) = time.monotonic(), _find_pytorch()
    folder = Path(tempfile.mkdtemp(prefix="trainwarden-lab-"))
    own = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # Not static, since few machines have the C library for that.
    lab = Lab(build_payload(folder / "payload", ["-Os"]), folder / "lab", python, env=own)
    if gpus:
        name = run([python, "-c", "import torch; print(torch.cuda.get_device_name())"]).strip()
        print(f"PyTorch {version} on {gpus} x {name}, with NCCL.")
        lab = dataclasses.replace(lab, backend="nccl")
    else:
        print(f"PyTorch {version} finds no GPU. This runs on Gloo, with NCCL imitated, and no CUDA graph.")
    passed = [report(lab.run([*HANGS, *PAUSES], at_once=15))]
    lab = dataclasses.replace(lab, backend="nccl" if gpus else "gloo")
    passed += [costs.check_compiled_model(lab), costs.check_ddp_step(lab, rounds=3)]
    passed += [costs.check_cuda_graph(lab)] if gpus else []
    print(f"{sum(passed)} passed, {len(passed) - sum(passed)} failed, in {time.monotonic() - began:.0f} s")
    if not all(passed):
        sys.exit(f"Each scenario's logs and states are in {lab.folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
