"""A DRA driver with no hardware behind it: `python -m dev.fakes.dra_driver DRIVER NODE FOLDER`.

It answers the kubelet on a socket in its folder, and keeps the slices of a file there published.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import requests

from dev.cluster.api import Api, ApiError, Objects
from dev.fakes.dra_folder import DriverFolder

# Compiled on import, and found through sys.path.
_grpc: Any = grpc
_registration, _registration_service = _grpc.protos_and_services("dev/fakes/kubelet_registration.proto")
_dra, _dra_service = _grpc.protos_and_services("dev/fakes/kubelet_dra.proto")


class KubeletPlugin:
    def __init__(self, driver: str, folder: DriverFolder) -> None:
        self._driver = driver
        self._folder = folder

    def GetInfo(self, request: Any, context: object) -> Any:
        endpoint = str(self._folder.socket)
        return _registration.Plugin(
            type="DRAPlugin", name=self._driver, endpoint=endpoint, versions=["v1.DRAPlugin"]
        )

    def NotifyRegistrationStatus(self, request: Any, context: object) -> Any:
        if request.registered:
            self._folder.registered.touch()
        else:
            print(f"the kubelet refused: {request.error}", flush=True)
        return _registration.Nothing()

    def NodePrepareResources(self, request: Any, context: object) -> Any:
        for claim in request.claims:
            (self._folder.prepared / claim.uid).touch()
        return self._success(request)

    def NodeUnprepareResources(self, request: Any, context: object) -> Any:
        for claim in request.claims:
            (self._folder.prepared / claim.uid).unlink(missing_ok=True)
        return self._success(request)

    @staticmethod
    def _success(request: Any) -> Any:
        return _dra.Answers(by_uid={claim.uid: {} for claim in request.claims})


def _publish(api: Api, driver: str, node: str, wanted: Objects) -> None:
    published = api.list("ResourceSlice", fields=f"spec.nodeName={node},spec.driver={driver}")
    pools = {each["metadata"]["name"]: each["spec"]["pool"] for each in published}
    for each in wanted:
        if pools.pop(each["metadata"]["name"], None) != each["spec"]["pool"]:
            api.apply(each)
    for name in pools:
        api.delete("ResourceSlice", name)


def main(driver: str, node: str, folder: DriverFolder) -> None:
    plugin, server = KubeletPlugin(driver, folder), grpc.server(ThreadPoolExecutor(4))
    _registration_service.add_RegistrationServicer_to_server(plugin, server)
    _dra_service.add_DRAPluginServicer_to_server(plugin, server)
    server.add_insecure_port(f"unix:{folder.socket}")
    server.start()
    api = Api(folder.kubeconfig)
    # Again and again, because a kubelet that starts deletes its node's slices.
    while True:
        if folder.registered.exists():
            try:
                _publish(api, driver, node, json.loads(folder.slices.read_text()))
            except (requests.RequestException, ApiError) as error:
                print(error, flush=True)
        time.sleep(0.5)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], DriverFolder(Path(sys.argv[3])))
