"""Adds the launcher, the hook and the collector sidecar to a pod spec."""

import copy
from collections.abc import Sequence

from trainwarden.api.base import Json, parse_quantity
from trainwarden.manifests.environment import annotation_ref
from trainwarden.protocol import commands, delivery, layout, requests
from trainwarden.protocol.measurements import MAX_VOLUMES

_UNPRIVILEGED_USER = 65532
# Not `csi` or `hostPath`, which often hold secrets or sockets.
_STORAGE_KINDS = frozenset({"persistentVolumeClaim", "ephemeral", "nfs"})

_ANNOTATION_FILES = [
    {"path": file.removeprefix(f"{layout.COMMAND_DIR}/"), **annotation_ref(annotation)}
    for file, annotation in (
        (layout.COMMAND_FILE, commands.ANNOTATION),
        (layout.TOKEN_DIGEST_FILE, delivery.DIGEST_ANNOTATION),
        (layout.REQUEST_FILE, requests.ANNOTATION),
    )
]
# In memory, a full volume fails a write; on disk, it would get the pod evicted.
_VOLUMES: dict[str, Json] = {
    layout.SHARED_DIR: {"emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}},
    layout.PROGRESS_DIR: {"emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}},
    layout.COMMAND_DIR: {"downwardAPI": {"items": _ANNOTATION_FILES}},
}
_PRELOAD_ENV = {
    "LD_PRELOAD": str(layout.ROOT / layout.PRELOAD_LIBRARY),
    layout.ROOT_VARIABLE: str(layout.ROOT),
    layout.ENTRY_VARIABLE: "1",
}


def with_collector(
    pod_spec: Json,
    *,
    image: str,
    pull_policy: str,
    hook: bool,
    checkpoint_dir: str | None,
    fence_arguments: Sequence[str] = (),
) -> Json:
    """A copy of the pod spec with the collector sidecar, and the launcher in front of the command."""
    spec = copy.deepcopy(pod_spec)
    trainer = next(container for container in spec["containers"] if container["name"] == layout.TRAINER)
    collector = _collector(spec, trainer, checkpoint_dir) | {"image": image, "imagePullPolicy": pull_policy}
    if checkpoint_dir:
        collector["args"] = [*collector["args"], *fence_arguments]
    # Last, so that the time of the user's init containers does not count as the trainer's.
    spec.setdefault("initContainers", []).append(collector)
    spec.setdefault("volumes", []).extend(
        {"name": _volume_name(folder), **source} for folder, source in _VOLUMES.items()
    )

    progress = {"name": layout.PROGRESS_VARIABLE, "value": str(layout.ROOT / layout.PROGRESS_FILE)}
    # First, so that the user's own variables can refer to it.
    trainer["env"] = [progress, *trainer.get("env", [])]
    if hook and not trainer.get("command"):
        spec["initContainers"].append(_image_reader(trainer))
        trainer["env"] = [variable for variable in trainer["env"] if variable["name"] not in _PRELOAD_ENV]
        trainer["env"] += [{"name": name, "value": value} for name, value in _PRELOAD_ENV.items()]
    trainer.setdefault("volumeMounts", []).extend(_mount(folder) for folder in _VOLUMES)
    if trainer.get("command"):
        options = [] if hook else ["--no-hook"]
        trainer["command"] = [str(layout.ROOT / layout.LAUNCHER), *options, "--", *trainer["command"]]
    return spec


def _image_reader(trainer: Json) -> Json:
    """An init container that saves the trainer's own LD_PRELOAD, which ours replaces, for the launcher."""
    same = ("image", "imagePullPolicy", "env", "envFrom", "securityContext")
    return {
        "name": layout.IMAGE_READER,
        **{key: copy.deepcopy(trainer[key]) for key in same if key in trainer},
        "command": [str(layout.ROOT / layout.LAUNCHER), "--note-preload"],
        "resources": _resources(trainer),
        "volumeMounts": [_mount(layout.SHARED_DIR)],
    }


def own_container(name: str, spec: Json, trainer: Json) -> Json:
    """What our containers have in common: they are small, and pass any Pod Security level."""
    return {
        "name": name,
        "resources": _resources(trainer),
        "securityContext": {
            "runAsNonRoot": True,
            **_user(spec, trainer),
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def _collector(spec: Json, trainer: Json, checkpoint_dir: str | None) -> Json:
    mounts, arguments = _probed_volumes(spec, trainer, checkpoint_dir)
    collector = own_container(layout.COLLECTOR, spec, trainer) | {
        "restartPolicy": "Always",
        "command": ["python", "-m", "trainwarden.collector"],
        "args": arguments,
        "env": [{"name": layout.POD_UID_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}],
        # The kubelet waits for this before it starts the trainer, and it is quicker than an init container.
        "lifecycle": {
            "postStart": {"exec": {"command": [layout.IMAGE_LAUNCHER, "--install", str(layout.ROOT)]}}
        },
        "volumeMounts": [*map(_mount, _VOLUMES), *mounts],
    }
    # On the host's network a declared port would keep a second worker off the node.
    if not spec.get("hostNetwork"):
        collector["ports"] = [{"name": layout.COLLECTOR_PORT_NAME, "containerPort": layout.COLLECTOR_PORT}]
    return collector


def _probed_volumes(spec: Json, trainer: Json, checkpoint_dir: str | None) -> tuple[list[Json], list[str]]:
    """The collector's mounts of the volumes that it probes, and its arguments for them."""
    stored = {volume["name"] for volume in spec.get("volumes", []) if _STORAGE_KINDS & volume.keys()}
    wanted = [
        mount
        for mount in trainer.get("volumeMounts", [])
        # A subPathExpr refers to the trainer's variables, which the collector does not have.
        if (mount["mountPath"] == checkpoint_dir or mount["name"] in stored) and "subPathExpr" not in mount
    ]
    wanted.sort(key=lambda mount: mount["mountPath"] != checkpoint_dir)
    mounts, arguments = [], []
    for number, mount in enumerate(wanted[:MAX_VOLUMES]):
        is_checkpoints = mount["mountPath"] == checkpoint_dir
        # At a path of our own: the user's could hide the collector's files.
        path = str(layout.ROOT / ("checkpoints" if is_checkpoints else f"volumes/{number}"))
        kept = {key: value for key, value in mount.items() if key != "mountPropagation"}
        mounts.append(kept | {"readOnly": True, "mountPath": path})
        arguments += ["--checkpoints", path] if is_checkpoints else []
        flag = "--read-only-volume" if mount.get("readOnly") else "--volume"
        arguments.append(f"{flag}={mount['mountPath']}={path}")
    return mounts, arguments


def _is_guaranteed(trainer: Json) -> bool:
    resources = trainer.get("resources", {})
    limits, requests = resources.get("limits", {}), resources.get("requests", {})
    return all(
        name in limits and parse_quantity(requests.get(name, limits[name])) == parse_quantity(limits[name])
        for name in ("cpu", "memory")
    )


def _resources(trainer: Json) -> Json:
    """Requests equal to limits keep a Guaranteed pod Guaranteed, so that it keeps its exclusive cores."""
    limits, small = {"cpu": "250m", "memory": "96Mi"}, {"cpu": "10m", "memory": "32Mi"}
    return {"limits": limits, "requests": dict(limits) if _is_guaranteed(trainer) else small}


def _user(spec: Json, trainer: Json) -> Json:
    """The trainer's user where that is not root, so that the collector can list its checkpoints."""
    pod_user = spec.get("securityContext", {}).get("runAsUser")
    user = trainer.get("securityContext", {}).get("runAsUser", pod_user)
    if user is None:
        return {}  # the image's own, or the one that OpenShift assigns
    return {"runAsUser": user or _UNPRIVILEGED_USER}


def _volume_name(folder: str) -> str:
    return f"trainwarden-{folder}"


def _mount(folder: str) -> Json:
    return {"name": _volume_name(folder), "mountPath": f"{layout.ROOT}/{folder}"}
