"""A small synchronous Kubernetes client that works on plain dictionaries."""

import base64
import copy
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import requests
import yaml

from dev.host.processes import run
from dev.host.waiting import wait_for
from dev.toolchain import tools

Object = dict[str, Any]
Objects = list[Object]


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


def condition(obj: Object | None, name: str) -> Object:
    """The named condition of an object, or {}."""
    conditions = (obj or {}).get("status", {}).get("conditions") or []
    return next((each for each in conditions if each["type"] == name), {})


def resource(kind: str, name: str, spec: Object) -> Object:
    """A TrainingJob or a GPUMonitor."""
    return {"apiVersion": "trainwarden.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


class Api:
    """Acts as the user of one kubeconfig, in one namespace (or in all, if that is empty)."""

    def __init__(self, kubeconfig: Path, namespace: str = "default") -> None:
        self.kubeconfig = kubeconfig
        self.namespace = namespace
        config = yaml.safe_load(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self.server: str = cluster["server"]
        self.authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = self._pem_file(cluster, "certificate-authority")
        self._session.cert = self._pem_file(user, "client-certificate"), self._pem_file(user, "client-key")
        self._user = ""
        self._kinds: dict[str, tuple[str, Object]] = {}

    def within(self, namespace: str) -> Self:
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def impersonating(self, user: str) -> Self:
        other = copy.copy(self)
        other._user = user
        return other

    def apply(self, manifest: Object | str) -> Object:
        obj = yaml.safe_load(manifest) if isinstance(manifest, str) else manifest
        api = self.within(obj["metadata"].get("namespace", self.namespace))
        options = {"fieldManager": "dev", "force": "true", "fieldValidation": "Strict"}
        path = api._path(obj["kind"], obj["metadata"]["name"])
        return self.send("PATCH", path, obj, "application/apply-patch+yaml", options)

    def ensure_namespace(self) -> None:
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})

    def create(self, obj: Object, **options: str) -> Object:
        return self.send("POST", self._path(obj["kind"]), obj, query={"fieldValidation": "Strict", **options})

    def get(self, kind: str, name: str) -> Object | None:
        return self._unless_absent("GET", self._path(kind, name))

    def list(self, kind: str, labels: str = "", fields: str = "") -> Objects:
        found = self.send("GET", self._path(kind), query={"labelSelector": labels, "fieldSelector": fields})
        return list(found["items"])

    def patch(self, kind: str, name: str, patch: Object, subresource: str = "") -> Object:
        return self.send("PATCH", self._path(kind, name, subresource), patch, "application/merge-patch+json")

    def delete(self, kind: str, name: str, grace: int | None = None) -> None:
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace}
        self._unless_absent("DELETE", self._path(kind, name), options)

    def delete_all(self, kind: str) -> None:
        self.send("DELETE", self._path(kind))

    def evict(self, pod: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.send("POST", self._path("Pod", pod, "eviction"), eviction)

    def wait(
        self, kind: str, name: str, until: Callable[[Object], object] = bool, timeout: float = 60
    ) -> Object:
        __tracebackhide__ = True
        return wait_for(
            lambda: self.get(kind, name) or {}, lambda obj: obj and until(obj), timeout, f"{kind} {name}"
        )

    def events(self, name: str | None = None) -> Objects:
        """Events about the named object, or about all, oldest first."""
        found = self.list("Event", fields=f"involvedObject.name={name}" if name else "")
        return sorted(found, key=lambda event: int(event["metadata"]["resourceVersion"]))

    def logs(self, pod: str, container: str = "", *, previous: bool = False) -> str:
        query = {"container": container, "previous": str(previous).lower()}
        return self._request("GET", self._path("Pod", pod, "log"), params=query).text

    def serves(self) -> bool:
        try:
            self._request("GET", "/readyz")
            self.send("GET", "/api/v1/namespaces/default")
        except (requests.RequestException, ApiError):
            return False
        return True

    def proxy(self, pod: str, port: int, path: str) -> str:
        """What a pod answers to a GET."""
        return self._request("GET", self._path("Pod", f"{pod}:{port}", "proxy", path.lstrip("/"))).text

    def kubectl(self, *arguments: str | Path) -> str:
        return self._client("kubectl", *arguments)

    def plugin(self, *arguments: str) -> str:
        """`kubectl trainwarden`."""
        target = [f"--kubeconfig={self.kubeconfig}", f"--namespace={self.namespace}"]
        return run([Path(sys.executable).with_name("kubectl-trainwarden"), *arguments, *target], timeout=300)

    def helm(self, *arguments: str | Path) -> str:
        return self._client("helm", *arguments)

    def send(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        content_type: str = "application/json",
        query: Mapping[str, str] | None = None,
    ) -> Object:
        data = None if body is None else json.dumps(body)
        headers = {"Content-Type": content_type}
        return dict(self._request(method, path, data=data, headers=headers, params=query).json())

    def _client(self, program: str, *arguments: str | Path) -> str:
        target = [f"--kubeconfig={self.kubeconfig}", f"--namespace={self.namespace}"]
        if self._user:
            target.append(f"--as={self._user}" if program == "kubectl" else f"--kube-as-user={self._user}")
        own_cache = {"KUBECACHEDIR": str(self.kubeconfig.parent / "kubectl")}
        return run([tools.program(program), *target, *arguments], env=own_cache, timeout=300)

    def _unless_absent(self, method: str, path: str, body: Object | None = None) -> Object | None:
        try:
            return self.send(method, path, body)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def _request(self, method: str, path: str, **options: Any) -> requests.Response:
        __tracebackhide__ = True
        if self._user:
            options["headers"] = {**options.get("headers", {}), "Impersonate-User": self._user}
        response = self._session.request(method, self.server + path, timeout=30, **options)
        response.encoding = "utf-8"
        if not response.ok:
            is_status = response.headers.get("Content-Type") == "application/json"
            raise ApiError(response.status_code, response.json()["message"] if is_status else response.text)
        return response

    def _path(self, kind: str, *rest: str) -> str:
        if kind not in self._kinds:
            wait_for(self._discover, lambda kinds: kind in kinds, 20, f"the API server to serve {kind}")
        prefix, resource = self._kinds[kind]
        scope = ["namespaces", self.namespace] if resource["namespaced"] and self.namespace else []
        return "/".join(filter(None, [prefix, *scope, resource["name"], *rest]))

    def _discover(self) -> set[str]:
        groups = self.send("GET", "/apis")["groups"]
        for prefix in ["/api/v1", *(f"/apis/{each['preferredVersion']['groupVersion']}" for each in groups)]:
            for resource in self.send("GET", prefix)["resources"]:
                if "/" not in resource["name"]:
                    self._kinds.setdefault(resource["kind"], (prefix, resource))
        return set(self._kinds)

    def _pem_file(self, section: Object, key: str) -> str:
        path = self.kubeconfig.with_suffix(f".{key}.pem")
        path.write_bytes(base64.b64decode(section[f"{key}-data"]))
        return str(path)
