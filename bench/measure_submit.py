"""From a command to a job's first line of output: `submit --code --follow`, against `kubectl apply`.

The baseline has the script on a volume already, and asks for its log every 0.1 s.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from bench.figures import verdict
from dev import REPO
from dev.cluster import base as clusters
from dev.cluster.api import Api, ApiError, resource
from dev.cluster.operators import HelmOperator
from dev.host.processes import run, spawn
from dev.host.waiting import wait_for
from dev.toolchain import images, tools

_ROUNDS, _WORKERS, _TARGET_SECONDS = 7, 2, 3
_LINE = "first line"
_SCRIPT = f"import time; print({_LINE!r}, flush=True); time.sleep(2)"


def _submitted(api: Api, name: str, folder: Path) -> float:
    flags = [
        f"--name={name}",
        f"--image={images.BASE}",
        "--gpus=0",
        f"--workers={_WORKERS}",
        f"--code={folder}",
    ]
    command = [
        str(tools.program("kubectl")),
        "trainwarden",
        "submit",
        "-n",
        api.namespace,
        *flags,
        "--follow",
    ]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "KUBECONFIG": str(api.kubeconfig)}
    began = time.monotonic()
    with spawn(
        [*command, "python", "first.py"], env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        assert child.stdout
        next(line for line in child.stdout if _LINE in line)
        seconds = time.monotonic() - began
        child.communicate(timeout=60)
    return seconds


def _applied(api: Api, name: str, file: Path) -> float:
    spec = {
        "image": images.BASE,
        "command": ["python", "/code/first.py"],
        "workers": _WORKERS,
        "accelerators": [{"vendor": "CPU"}],
        "data": [{"claimName": "code", "mountPath": "/code"}],
    }
    file.write_text(yaml.safe_dump(resource("TrainingJob", name, spec)))
    began = time.monotonic()
    api.kubectl("apply", "-f", file)
    while not _has_printed(api, name) and time.monotonic() < began + 60:
        time.sleep(0.1)
    return time.monotonic() - began


def _has_printed(api: Api, name: str) -> bool:
    try:
        pods = api.list("Pod", labels=f"trainwarden.dev/job={name}")
        return any(_LINE in api.logs(pod["metadata"]["name"], "trainer") for pod in pods)
    except ApiError:  # it has not started
        return False


def _clear(api: Api) -> None:
    api.kubectl("delete", "trainingjobs,jobs", "--all")
    wait_for(lambda: api.list("Pod"), lambda pods: not pods, timeout=120, what="the pods to go")


def main() -> None:
    images.archive(images.OPERATOR)
    with clusters.cluster() as cluster, tempfile.TemporaryDirectory() as temporary:
        cluster.load(images.OPERATOR)
        HelmOperator(cluster.api).install(images.OPERATOR, cluster.cuda.name)
        api, folder = cluster.api.within("submit"), Path(temporary, "code")
        api.ensure_namespace()
        api.wait("ServiceAccount", "default")
        run(["git", "checkout-index", "--all", f"--prefix={folder}/"], cwd=REPO)  # an ordinary repository
        for each in (folder, cluster.claim(api, "code")):
            (each / "first.py").write_text(_SCRIPT)
        ours, plain = [], []
        for number in range(_ROUNDS):
            ours.append(_submitted(api, f"submitted-{number}", folder))
            _clear(api)
            plain.append(_applied(api, f"applied-{number}", Path(temporary, "job.yaml")))
            _clear(api)
    for name, times in (("submit --code --follow", ours), ("kubectl apply", plain)):
        print(f"{name}: {statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")
    later = statistics.median(ours) - statistics.median(plain)
    print(f"{later:.1f} s later (target: {_TARGET_SECONDS} s or less) {verdict(later <= _TARGET_SECONDS)}")


if __name__ == "__main__":
    main()
