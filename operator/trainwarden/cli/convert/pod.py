"""Converts a pod template. What has no field of its own in a TrainingJob goes in `template`."""

import re
from collections import Counter, defaultdict

from trainwarden.api.base import Json
from trainwarden.api.vendors import GPU_RESOURCES, Vendor, vendor_of
from trainwarden.cli.convert.fields import Field, without_empty
from trainwarden.cli.convert.metadata import labels_and_annotations
from trainwarden.protocol.layout import COLLECTOR, TRAINER

# The API server writes these into an exported Job. The grace period would cut short a save before a stop.
_POD_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": "30",
}
_CONTAINER_DEFAULTS = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}
_KUBEFLOW_NAMES = ("pytorch", "tensorflow", "node")  # of the main container; nobody chose them


def find_trainer(template: Field, name: str = "") -> Field:
    """The container of that name, or else the first with a GPU, or else the first."""
    containers = template["spec"]["containers"]
    if not (entries := containers.entries()):
        containers.refuse("is missing")
    with_gpus = (entry for entry in entries if _gpu_fields(entry["resources"]))
    return (containers.named(name) if name else None) or next(with_gpus, entries[0])


def gpu_count(trainer: Field) -> int:
    return max((amount.number() for amount in _gpu_fields(trainer["resources"])), default=0)


def convert_pod(template: Field, trainer: Field, variables: dict[str, str], image: str | None) -> Json:
    """`variables` come before the trainer's own, which may refer to them."""
    pod = template["spec"]
    for part, defaults in ((pod, _POD_DEFAULTS), (trainer, _CONTAINER_DEFAULTS)):
        for key, default in defaults.items():
            if part[key].text == default:
                part[key].drop_generated()
    if image:
        trainer["image"].drop("--image overrides it")
    elif not trainer["image"].text:
        trainer["image"].refuse("is missing; set it, or pass --image")
    for reference in template.leaves():
        if reference.key == "containerName" and reference.content == trainer["name"].text:
            reference.content = TRAINER
    gpus, accelerator = gpu_count(trainer), _accelerator(pod, trainer)
    env = [{"name": name, "value": value} for name, value in variables.items()]
    spec = {
        "image": image or trainer["image"].take(),
        **trainer.take_all("command", "args", "workingDir"),
        "env": env + (trainer["env"].take() or [] if trainer["env"].entries() else []),
        "envFrom": trainer["envFrom"].take(),
        "gpusPerWorker": gpus or None,
        "accelerators": [accelerator],
        "resources": trainer["resources"].take_all("requests", "limits"),
        "data": _data(pod, trainer),
        "serviceAccountName": _service_account(pod),
        **pod.take_all("imagePullSecrets", "priorityClassName"),
    }
    return without_empty(spec | {"template": _rest(template, trainer)})


def _gpu_fields(resources: Field) -> list[Field]:
    amounts = (resources[part].mapping() for part in ("limits", "requests"))
    return [amount for each in amounts for name, amount in each.items() if vendor_of(name)]


def _accelerator(pod: Field, trainer: Field) -> Json:
    amounts = _gpu_fields(trainer["resources"])
    wanted = [amount for amount in amounts if amount.take_number()]
    if len({(amount.key, amount.number()) for amount in wanted}) > 1:
        wanted[0].refuse("a worker takes one kind of GPU, with the same request and limit")
    resource = str(wanted[0].key) if wanted else ""
    vendor = vendor_of(resource) or Vendor.CPU
    if vendor is Vendor.CPU:
        for name, amount in trainer["resources"]["limits"].mapping().items():
            if not amount.result and ("gpu" in name or name.startswith(("nvidia.com/", "amd.com/"))):
                amount.remark(
                    "it is requested, but not counted as a GPU: the vendor is CPU, with one process"
                )
    return without_empty(
        {
            "vendor": vendor.value,
            "resourceName": resource if wanted and resource != GPU_RESOURCES[vendor] else None,
            **pod.take_all("nodeSelector", "runtimeClassName"),
        }
    )


def _service_account(pod: Field) -> object:
    current, deprecated = pod["serviceAccountName"], pod["serviceAccount"]
    if current and deprecated.text == current.text:
        deprecated.accept()
    elif current:
        deprecated.drop("serviceAccountName overrides it")
    return (current or deprecated).take() or None


def _data(pod: Field, trainer: Field) -> list[Json]:
    """Claims and NFS exports that only the trainer mounts, with no option that `data` lacks."""
    containers = pod["containers"].entries() + pod["initContainers"].entries()
    users = Counter(
        entry["name"].text
        for container in containers
        for entry in container["volumeMounts"].entries() + container["volumeDevices"].entries()
    )
    volumes = pod["volumes"].entries()
    if any(re.fullmatch(r"data-[0-9]+", volume["name"].text) for volume in volumes):
        return []  # in the template, it would replace the volume that the operator makes for an entry
    own = defaultdict(list)
    for mount in trainer["volumeMounts"].entries():
        own[mount["name"].text].append(mount)
    data = []
    for volume in volumes:
        name = volume["name"].text
        mounts = own.pop(name, [])
        is_plain = all(
            each.mapping().keys() <= {"name", "mountPath", "subPath", "readOnly"} for each in mounts
        )
        claim, nfs = volume["persistentVolumeClaim"], volume["nfs"]
        if not (mounts and is_plain and len(mounts) == users[name] and (claim["claimName"] or nfs)):
            continue
        source = claim.take_all("claimName") if claim else {"nfs": nfs.take_all("server", "path")}
        read_only = (claim or nfs)["readOnly"].take()
        volume["name"].accept()
        for mount in mounts:
            mount["name"].accept()
            access = {"readOnly": mount["readOnly"].take() or read_only or False}
            data.append(source | mount.take_all("mountPath", "subPath") | access)
        # It could not stay in the template without its name.
        volume.drop("an entry of `data` has no such setting")
    return data


def _rest(template: Field, trainer: Field) -> Json:
    pod = template["spec"]
    pod["subdomain"].drop("the workers have a Service of their own; $(TRAINWARDEN_LEADER) is the first")
    pod["hostname"].drop("each worker has a host name of its own")
    pod["restartPolicy"].drop("the operator restarts all workers together")
    if trainer["name"].text in (TRAINER, *_KUBEFLOW_NAMES):
        trainer["name"].accept()
    trainer["name"].drop(f"the main container is named {TRAINER}")
    others = [container for container in pod["containers"].entries() if container is not trainer]
    for container in others:
        container["name"].remark("the job ends when the trainer does, and does not wait for this container")
    for container in others + pod["initContainers"].entries():
        if (name := container["name"]).text in (TRAINER, COLLECTOR):
            name.content = f"{name.text}-sidecar"
            name.remark(f"that name is reserved, so it is now {name.text}")
    if own := without_empty(trainer.take() or {}):
        own = {"name": TRAINER, **own}
    containers = [each for each in (own, *(container.take() for container in others)) if each]
    spec = without_empty({"containers": containers, **(pod.take() or {})})
    return without_empty({"metadata": labels_and_annotations(template["metadata"]), "spec": spec})
