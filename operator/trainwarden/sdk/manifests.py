"""Turns settings into TrainingJobs, and code into Secrets."""

import base64
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from pydantic import ValidationError

from trainwarden.api.base import Json
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.names import GROUP, SECRETS, SWEEP_LABEL, SWEEP_VALUES_ANNOTATION, TRAINING_JOBS
from trainwarden.api.vendors import Vendor, parse_vendor
from trainwarden.protocol.code import PART_BYTES, PART_KEY
from trainwarden.sdk.errors import InvalidJob
from trainwarden.sdk.settings import Settings

MAX_SWEEP = 256
_MAX_NAME = 63  # it is also a label's value
_VARIABLE = r"[A-Za-z_][-.\w]*"
# An image that is built for one vendor would train on the other's nodes without their GPUs.
_BUILT_FOR = {Vendor.ROCM: r"rocm", Vendor.CUDA: r"cuda|nvidia|nvcr\.io|(^|/)pytorch/pytorch\b|[-+]cu\d{3}"}

Sweep = Mapping[str, Iterable[object]]


def default_name(command: Sequence[str]) -> str:
    """After the script, or else the program."""
    script = next((each for each in command if each.endswith((".py", ".sh"))), command[0] if command else "")
    return "-".join(re.findall(r"[a-z0-9]+", PurePosixPath(script).stem.lower()))[:30].strip("-") or "job"


def training_jobs(
    name: str,
    command: Sequence[str],
    settings: Settings,
    combinations: Sequence[dict[str, str]],
    code_secrets: Sequence[str],
) -> list[Json]:
    if len(name) > _MAX_NAME or not re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", name):
        raise InvalidJob(f"name {name!a} must be at most {_MAX_NAME} lower-case letters, digits and dashes")
    if not combinations:
        return [_training_job(name, command, settings, {}, code_secrets)]
    settings = settings.model_copy(update={"labels": settings.labels | {SWEEP_LABEL: name}})
    digits = len(str(len(combinations)))  # the queue takes jobs of one second in the order of their names
    return [
        _training_job(f"{name}-{number:0{digits}}", command, settings, values, code_secrets)
        for number, values in enumerate(combinations, 1)
    ]


def secrets_with(archive: bytes, prefix: str) -> list[Json]:
    parts = (archive[at : at + PART_BYTES] for at in range(0, len(archive), PART_BYTES))
    return [
        {
            "apiVersion": SECRETS.api_version,
            "kind": SECRETS.name,
            "metadata": {"name": f"{prefix}-{number}"},
            "type": f"{GROUP}/code",
            "immutable": True,
            "data": {PART_KEY: base64.b64encode(part).decode()},
        }
        for number, part in enumerate(parts)
    ]


def combinations_of(sweep: Sweep) -> list[dict[str, str]]:
    lists: dict[str, list[str]] = {}
    for name, values in sweep.items():
        texts = [] if isinstance(values, str) else list(map(str, itertools.islice(values, MAX_SWEEP + 1)))
        if not (lists.setdefault(name, texts) and re.fullmatch(_VARIABLE, name)):
            raise InvalidJob(f"sweep: {name!a} must be the name of a variable, with a list of values")
    if math.prod(map(len, lists.values())) > MAX_SWEEP:
        raise InvalidJob(f"a sweep may have at most {MAX_SWEEP} combinations")
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]


def _training_job(
    name: str, command: Sequence[str], settings: Settings, values: dict[str, str], code_secrets: Sequence[str]
) -> Json:
    # Python would otherwise hold its output back, since a pod has no terminal.
    variables = {"PYTHONUNBUFFERED": "1"} | settings.env | values
    requests = _omit_empty(cpu=settings.cpu, memory=settings.memory)
    whole_secrets = [each for each in settings.secrets if "=" not in each]
    ours = _omit_empty(
        command=list(command),
        code=code_secrets and {"secretNames": list(code_secrets)},
        workers=settings.workers,
        gpusPerWorker=settings.gpus,
        **_where_to_run(settings),
        priorityClassName=settings.priority,
        resources=requests and {"requests": requests},
        env=[
            *({"name": variable, "value": value} for variable, value in variables.items()),
            *(_secret_variable(each) for each in settings.secrets if "=" in each),
        ],
        envFrom=[{"secretRef": {"name": each}} for each in whole_secrets],
        data=list({each["mountPath"]: each for each in map(_data, settings.data)}.values()),
        checkpoints=_checkpoints(settings.checkpoints),
    )
    for field, setting in (("workers", "workers"), ("gpusPerWorker", "gpus")):
        if field in settings.spec and setting not in settings.model_fields_set:
            del ours[field]
    spec = _merged(settings.spec, ours)
    if values and (checkpoints := spec.get("checkpoints")) and "claimName" in checkpoints:
        own_folder = str(PurePosixPath(checkpoints.get("subPath", ""), name))
        spec["checkpoints"] = checkpoints | {"subPath": own_folder}
    _check(spec)
    annotations = values and {SWEEP_VALUES_ANNOTATION: json.dumps(values)}
    metadata = _omit_empty(name=name, labels=dict(settings.labels), annotations=annotations)
    kind = {"apiVersion": TRAINING_JOBS.api_version, "kind": TRAINING_JOBS.name}
    return kind | {"metadata": metadata, "spec": spec}


def _where_to_run(settings: Settings) -> Json:
    image = settings.image or settings.spec.get("image")
    if "accelerators" in settings.spec:
        if settings.vendors or settings.models or isinstance(image, dict):
            raise InvalidJob(
                "spec.accelerators leaves no room for vendors, models or an image for each vendor"
            )
        return {"image": settings.image}
    if not image:
        raise InvalidJob("an image is needed: give --image, or put `image` in trainwarden.yaml")
    images = {_vendor(name): each for name, each in image.items()} if isinstance(image, dict) else {}
    vendors = list(dict.fromkeys(map(_vendor, settings.vendors)))
    if not settings.gpus:
        vendors = [Vendor.CPU]
    elif not vendors:
        built_for = [] if images else [v for v, words in _BUILT_FOR.items() if re.search(words, str(image))]
        vendors = list(images) or built_for[:1] or [Vendor.CUDA, Vendor.ROCM]
    if missing := [vendor for vendor in vendors if images and vendor not in images]:
        raise InvalidJob(f"there is an image for {' and '.join(images)}, but none for {missing[0]}")
    accelerators = [
        _omit_empty(vendor=str(v), image=images.get(v), models=v is not Vendor.CPU and list(settings.models))
        for v in vendors
    ]
    return {"image": None if images else image, "accelerators": accelerators}


def _vendor(name: str) -> Vendor:
    try:
        return Vendor(str(parse_vendor(name)))
    except ValueError:
        raise InvalidJob(f"{name!a} is no vendor: use CUDA, ROCm or CPU") from None


def _secret_variable(text: str) -> Json:
    if not (found := re.fullmatch(rf"({_VARIABLE})=([^/]+)/([^/]+)", text)):
        raise InvalidJob("a secret is given as the NAME of a Secret, or as VARIABLE=NAME/KEY, never by value")
    return {"name": found[1], "valueFrom": {"secretKeyRef": {"name": found[2], "key": found[3]}}}


def _data(text: str) -> Json:
    if not (found := re.fullmatch(r"([^:/]+)(?:/([^:]*))?(?::(/[^:]*))?(?::(ro|rw))?", text)):
        raise InvalidJob(f"data {text!a} must be CLAIM[/FOLDER][:/PATH][:rw], naming a PersistentVolumeClaim")
    claim, folder, path, mode = found.groups()
    volume = _omit_empty(claimName=claim, subPath=folder, mountPath=path or "/data")
    return volume | ({"readOnly": False} if mode == "rw" else {})


def _checkpoints(text: str | None) -> Json:
    """A claim's name has no capital letter, and a size does."""
    is_size = text and re.fullmatch(r"(?i)[\d.]+\s*([kmgtp]i?b?)?", text)
    return _omit_empty(**{"size" if is_size else "claimName": text})


def _merged(base: Json, ours: Json) -> Json:
    """Our fields go first, so that the manifest reads from the command down."""
    merged = ours | {name: value for name, value in base.items() if name not in ours}
    for name in ours.keys() & base.keys():
        if isinstance(ours[name], dict) and isinstance(base[name], dict):
            merged[name] = _merged(base[name], ours[name])
        elif name in ("env", "envFrom", "data") and isinstance(base[name], list):
            merged[name] = [*base[name], *ours[name]]
    return merged


def _check(spec: Json) -> None:
    try:
        TrainingJobSpec.model_validate(spec, extra="forbid", by_alias=True, by_name=False)
        json.dumps(spec)
    except ValidationError as error:
        raise InvalidJob("; ".join(_problems(error))) from None
    except TypeError as error:
        raise InvalidJob(f"spec: {error}; put the value in quotes") from None


def _problems(error: ValidationError) -> Iterator[str]:
    for each in error.errors():
        why = (
            "no such field"
            if each["type"] == "extra_forbidden"
            else each["msg"].removeprefix("Value error, ")
        )
        yield f"{'.'.join(map(str, ('spec', *each['loc'])))}: {why}"


def _omit_empty(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
