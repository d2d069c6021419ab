"""Storage for a local cluster: each claim gets a folder of this machine that every node sees."""

import contextlib
import threading
from pathlib import Path

import requests

from dev.cluster.api import Api, ApiError, Object

_CLASS = "shared"


class Provisioner:
    """Serves the default storage class, in any access mode."""

    def __init__(self, api: Api, root: Path) -> None:
        self._api = api.within("")
        self._root = root
        self._stopped = threading.Event()
        default = {"storageclass.kubernetes.io/is-default-class": "true"}
        api.apply(
            {
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "metadata": {"name": _CLASS, "annotations": default},
                "provisioner": "dev.trainwarden.dev/folders",
            }
        )
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopped.set()
        self._thread.join()

    def folder(self, namespace: str, claim: str) -> Path:
        path = self._root / namespace / claim
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o777)
        return path

    def claim(self, api: Api, name: str, folder: Path | None = None) -> Path:
        """Make a claim, for a new folder or for one that exists."""
        spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
        # An empty class keeps `_serve` away from it.
        manifest = {"metadata": {"name": name}, "spec": {**spec, "storageClassName": ""}}
        claim = api.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", **manifest})
        folder = folder or self.folder(api.namespace, name)
        self._provide(claim, folder)
        api.wait("PersistentVolumeClaim", name, lambda bound: bound["status"]["phase"] == "Bound")
        return folder

    def _serve(self) -> None:
        while not self._stopped.wait(0.3):
            with contextlib.suppress(ApiError, requests.RequestException):  # the next round tries again
                for claim in self._api.list("PersistentVolumeClaim"):
                    if claim["spec"].get("storageClassName") == _CLASS and "volumeName" not in claim["spec"]:
                        self._provide(
                            claim, self.folder(claim["metadata"]["namespace"], claim["metadata"]["name"])
                        )

    def _provide(self, claim: Object, folder: Path) -> None:
        owner = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
        spec = {
            "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **owner},
            "storageClassName": claim["spec"]["storageClassName"],
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "hostPath": {"path": str(folder), "type": "Directory"},
        }
        metadata = {"name": f"pvc-{owner['uid']}"}
        self._api.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})
