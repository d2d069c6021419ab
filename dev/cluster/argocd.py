"""Argo CD's own controller and repository server, as processes beside a cluster."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from dev.cluster.api import Api, Object
from dev.host.processes import Process, free_port
from dev.toolchain import tools

NAMESPACE = "argocd"
PROGRAMS = ["argocd", "redis-server", "helm@4"]


@contextlib.contextmanager
def argocd(api: Api, state: Path) -> Iterator[Api]:
    """Gives a client in Argo CD's namespace. It acts as the user of `api`, and logs to `state`."""
    own = api.within(NAMESPACE)
    _install(own)
    redis, repo_server = free_port(), free_port()
    for folder in ("tmp", "plugins"):
        (state / folder).mkdir(parents=True)
    env = {
        "KUBECONFIG": str(api.kubeconfig),
        "HOME": str(state),
        "TMPDIR": str(state / "tmp"),
        "PATH": f"{tools.program('helm@4').parent}:/usr/local/bin:/usr/bin:/bin",
        "ARGOCD_FAKE_IN_CLUSTER": "true",
        "ARGOCD_GPG_ENABLED": "false",
        "ARGOCD_PLUGINSOCKFILEPATH": str(state / "plugins"),
        "ARGOCD_ASK_PASS_SOCK": str(state / "ask.sock"),
    }

    def component(name: str, *flags: str) -> Process:
        shared = [f"--redis=127.0.0.1:{redis}", f"--metrics-port={free_port()}", "--logformat=text"]
        command: list[str | Path] = [tools.program("argocd"), *shared, *flags]
        return Process(command, state / f"{name}.log", env | {"ARGOCD_BINARY_NAME": f"argocd-{name}"})

    cache = Process(
        [tools.program("redis-server"), "--bind", "127.0.0.1", "--port", str(redis), "--save", ""],
        state / "redis.log",
    )
    loopback = ["--address=127.0.0.1", "--metrics-address=127.0.0.1"]
    server = component("repo-server", *loopback, f"--port={repo_server}", "--disable-tls")
    controller = component(
        "application-controller",
        f"--namespace={NAMESPACE}",
        f"--repo-server=127.0.0.1:{repo_server}",
        "--repo-server-plaintext",
        f"--commit-server=127.0.0.1:{free_port()}",  # unused, but by default it names another host
    )
    with cache, server:
        cache.wait_until(lambda: "Ready to accept" in cache.log())
        server.wait_until(lambda: "listening on" in server.log())
        with controller:
            yield own


def _install(own: Api) -> None:
    own.ensure_namespace()
    for kind in ("Application", "ApplicationSet", "AppProject"):
        own.apply(_schemaless_definition(kind))
    labels = {"app.kubernetes.io/part-of": "argocd"}
    own.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm", "labels": labels}})
    own.apply(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "argocd-secret", "labels": labels},
            "stringData": {"server.secretkey": "unused"},
        }
    )
    anything = {
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    }
    project = {"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "default"}}
    own.apply(project | {"spec": anything})


def _schemaless_definition(kind: str) -> Object:
    """The program comes without its CRDs."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.argoproj.io"},
        "spec": {
            "group": "argoproj.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        },
    }
