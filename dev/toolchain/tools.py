"""Programs and Python environments by name, fetched on first use."""

import functools
import os
import sys
from pathlib import Path

from dev import REPO, SetupError
from dev.host.processes import run, together
from dev.toolchain import cache, debian

KUBE_VERSION = os.environ.get("KUBE_VERSION") or "1.34"

_CONDA_PROGRAMS = {
    "kubectl": f"kubernetes-client={KUBE_VERSION}",
    "kube-apiserver": f"kubernetes-server={KUBE_VERSION}",
    "kube-controller-manager": f"kubernetes-server={KUBE_VERSION}",
    "kube-scheduler": f"kubernetes-server={KUBE_VERSION}",
    "kubelet": f"kubernetes-node={KUBE_VERSION}",
    "kube-proxy": f"kubernetes-node={KUBE_VERSION}",
    "actionlint": "actionlint",
    "argocd": "argocd-cli=3",
    "coredns": "coredns",
    "etcd": "etcd",
    "helm": "kubernetes-helm=3",
    "helm@4": "kubernetes-helm=4",
    "kind": "kubernetes-kind",
    "redis-server": "redis-server",
}

# Program: its package, and its file there.
_DEBIAN_PROGRAMS = {
    "alertmanager": ("prometheus-alertmanager", "usr/bin/prometheus-alertmanager"),
    "catatonit": ("catatonit", "usr/bin/catatonit"),
    "prometheus": ("prometheus", "usr/bin/prometheus"),
    "promtool": ("prometheus", "usr/bin/promtool"),
    "pushgateway": ("prometheus-pushgateway", "usr/bin/prometheus-pushgateway"),
    "victoria-metrics": ("victoria-metrics", "usr/bin/victoria-metrics"),
}

_TORCH = ["python=3.11", "pytorch-cpu", "nomkl", "scikit-learn", "tqdm", "accelerate"]

# Environment: its packages, and the modules to byte-compile, which a pod's read-only mount cannot do.
_ENVIRONMENTS = {
    "pytorch": (_TORCH, "torch._dynamo, torch.distributed.run, sklearn.datasets, tqdm"),
    "transformers": (
        [*_TORCH, "transformers", "lightning", "peft", "pip"],
        "transformers.trainer, lightning, peft, pip._internal.commands.install",
    ),
    "tensorflow": (
        ["python=3.11", "tensorflow-cpu", "keras", "prometheus_client", "pip"],
        "tensorflow, keras, pip._internal.commands.install",
    ),
    "jupyter": (["python=3.11", "jupyterlab"], "jupyterlab.labapp"),
    "conda": (["python=3.11", "conda"], "conda"),
    "rust": (["python=3.11", "rust"], "site"),
    "jax": (["python=3.11", "jax", "optax", "tqdm"], "jax, optax, tqdm"),
    **{f"python3.{minor}": ([f"python=3.{minor}"], "site") for minor in range(8, 15)},
}
# conda-forge's TensorFlow asks for an executable stack, which glibc 2.41 and later refuse by default.
VARIABLES = {"tensorflow": {"GLIBC_TUNABLES": "glibc.rtld.execstack=2"}}
_COMPILE_STANDARD_LIBRARY = (
    "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
)


def program(name: str) -> Path:
    if name in _CONDA_PROGRAMS:
        spec = _CONDA_PROGRAMS[name]
        prefix = cache.entry(spec.split("=")[0], spec, lambda new: _conda(new, [spec]))
        return prefix / "bin" / name.partition("@")[0]
    if name in _DEBIAN_PROGRAMS:
        package, file = _DEBIAN_PROGRAMS[name]
        return debian.unpacked(package) / file
    raise SetupError(f"no program {name!r}; there are {', '.join([*_CONDA_PROGRAMS, *_DEBIAN_PROGRAMS])}")


def environment(name: str) -> Path:
    """The prefix of a Python environment; its interpreter is bin/python."""
    if name not in _ENVIRONMENTS:
        raise SetupError(f"no environment {name!r}; there are {', '.join(_ENVIRONMENTS)}")
    specs, modules = _ENVIRONMENTS[name]

    def build(prefix: Path) -> None:
        _conda(prefix, specs)
        run([prefix / "bin/python", "-I", "-c", f"import {modules}"], env=VARIABLES.get(name), timeout=600)
        if name.startswith("python"):
            # The packaged byte code is stale once unpacked, and PYTHONDONTWRITEBYTECODE would leave it so.
            run([prefix / "bin/python", "-I", "-c", _COMPILE_STANDARD_LIBRARY])

    return cache.entry(name, specs, build)


def fetch(*programs: str) -> None:
    """Get several programs at once."""
    together(*(functools.partial(program, name) for name in programs))


def _conda(prefix: Path, specs: list[str]) -> None:
    # In a process of its own, since the caller may be inside an event loop.
    run([sys.executable, "-m", "dev.toolchain.conda", prefix, *specs], cwd=REPO, timeout=1800)
