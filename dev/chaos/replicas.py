"""The installed operator as two replicas that reach the API server only through the proxy."""

import contextlib
import itertools
import json
import re
import secrets
from collections.abc import Iterator

from dev import SetupError
from dev.chaos.proxy import FaultyProxy
from dev.cluster.api import ApiError, Object, Objects
from dev.cluster.base import Cluster
from dev.cluster.operators import NAME
from dev.host.waiting import wait_for

_VOLUME = "chaos"


class Replicas:
    def __init__(self, cluster: Cluster, proxy: FaultyProxy) -> None:
        self.logs: dict[str, str] = {}
        self._cluster, self._proxy = cluster, proxy
        self._api = cluster.api.within(NAME)
        self._server = cluster.expose(proxy.url)
        self._claim = f"chaos-{secrets.token_hex(4)}"
        self._folder = cluster.claim(self._api, self._claim)
        self._tokens = itertools.count()

    @contextlib.contextmanager
    def rerouted(self) -> Iterator[None]:
        self.rotate_token()
        usual = self._api.wait("Deployment", NAME)["spec"]
        pod = json.loads(json.dumps(usual["template"]["spec"]))
        pod["volumes"].append({"name": _VOLUME, "persistentVolumeClaim": {"claimName": self._claim}})
        pod["containers"][0]["volumeMounts"].append({"name": _VOLUME, "mountPath": "/chaos"})
        pod["containers"][0]["env"] = [{"name": "KUBECONFIG", "value": "/chaos/kubeconfig"}]
        try:
            self._replace(2, pod)
            wait_for(lambda: self._proxy.leader, timeout=120, what="a replica to lead")
            yield
        finally:
            self.keep_logs()
            self._replace(usual["replicas"], usual["template"]["spec"])

    def rotate_token(self) -> None:
        """A token is revoked with the Secret that it is bound to."""
        number = next(self._tokens)
        self._api.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": f"token-{number}"}})
        binding = ["--bound-object-kind=Secret", f"--bound-object-name=token-{number}"]
        token = self._api.kubectl("create", "token", NAME, "--duration=24h", *binding).strip()
        config = {
            "clusters": [{"name": "proxy", "cluster": {"server": self._server}}],
            "users": [{"name": NAME, "user": {"token": token}}],
            "contexts": [{"name": "chaos", "context": {"cluster": "proxy", "user": NAME}}],
            "current-context": "chaos",
        }
        (self._folder / "next").write_text(json.dumps(config))
        (self._folder / "next").replace(self._folder / "kubeconfig")
        self._api.delete("Secret", f"token-{number - 1}")

    def leader(self) -> str | None:
        """Its process, on the node that the operator runs on."""
        found = self._cluster.cuda.processes("trainwarden run", f"HOSTNAME={self._proxy.leader}")
        return found[0] if found else None

    def are_ready(self) -> bool:
        return [each["ready"] for pod in self._pods() for each in _statuses(pod)] == [True, True]

    def replace_ended(self) -> None:
        """The kubelet would keep a replica that ends this often down for minutes."""
        for pod in self._pods():
            if any("terminated" in each["state"] for each in _statuses(pod)) or _has_restarted(pod):
                self.keep_logs()
                self._api.delete("Pod", pod["metadata"]["name"])

    def keep_logs(self) -> None:
        for pod in self._pods():
            name = pod["metadata"]["name"]
            with contextlib.suppress(ApiError):
                self.logs[name] = self._api.logs(name, previous=_has_restarted(pod))

    def tracebacks(self) -> Iterator[str]:
        for name, log in self.logs.items():
            if found := re.search(r"^.*\n.*Traceback[\s\S]{0,4000}", log, re.MULTILINE):
                yield f"{name} logged: {found[0]}"

    def _pods(self) -> Objects:
        return [pod for pod in self._api.list("Pod") if "deletionTimestamp" not in pod["metadata"]]

    def _replace(self, count: int, pod: object) -> None:
        """The old ones go first, since they reach the API server by another way than the new."""
        self._api.patch("Deployment", NAME, {"spec": {"replicas": 0}})
        wait_for(lambda: not self._api.list("Pod"), timeout=120, what="the old replicas to end")
        self._api.patch("Deployment", NAME, {"spec": {"replicas": count, "template": {"spec": pod}}})
        wait_for(
            lambda: [each for pod in self._pods() for each in _statuses(pod)],
            lambda found: sum(each["ready"] or each["restartCount"] > 0 for each in found) == count,
            what="the new replicas",
        )
        if crashed := next(filter(_has_restarted, self._pods()), None):
            self.keep_logs()
            raise SetupError(f"a replica crashed. Its log:\n{self.logs.get(crashed['metadata']['name'])}")


def _statuses(pod: Object) -> Objects:
    return list(pod["status"].get("containerStatuses", []))


def _has_restarted(pod: Object) -> bool:
    return any(each["restartCount"] for each in _statuses(pod))
