"""The names of a TrainingJob's children, and the few fields of each that are cached."""

import hashlib
import re
from dataclasses import dataclass
from typing import Self

from trainwarden.api.base import Json, parse_quantity
from trainwarden.api.meta import Meta, MetadataOnly, optional_time
from trainwarden.api.names import ATTEMPT_ANNOTATION
from trainwarden.model.cluster import find_condition

# Of a host name's 63 characters, this leaves room for the Job's number and the worker's index.
_MAX_STEM = 45
_MAX_LABEL = 63
_PROVISIONER_ANNOTATION = "volume.kubernetes.io/storage-provisioner"


def _with_digest(text: str, name: str, limit: int) -> str:
    return f"{text[: limit - 9].rstrip('-.')}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _stem(name: str) -> str:
    """The name itself where a Service and a host may have it."""
    if len(name) <= _MAX_STEM and re.fullmatch(r"[a-z][-a-z0-9]*", name):
        return name
    return _with_digest(("" if name[0].isalpha() else "tj-") + name.replace(".", "-"), name, _MAX_STEM)


def label_value(name: str) -> str:
    return name if len(name) <= _MAX_LABEL else _with_digest(name, name, _MAX_LABEL)


def job_name(name: str, number: int) -> str:
    return f"{_stem(name)}-{number}"


def service_name(name: str) -> str:
    return f"{_stem(name)}-workers"


def logs_name(job: Meta, attempt: int) -> str:
    return f"{_stem(job.name)}-{job.uid[:8]}-log-{attempt}"


def log_key(worker: int) -> str:
    return f"worker-{worker}.log.gz"


def claim_name(name: str) -> str:
    return f"{_stem(name)}-checkpoints"


@dataclass(frozen=True, slots=True)
class Job:
    meta: Meta
    suspended: bool = False
    completed: frozenset[int] = frozenset()
    failed: bool = False  # a pod of it, or the whole
    attempt: str = ""  # the one that its next pods would run
    completion_time: float | None = None

    @classmethod
    def from_body(cls, body: Json) -> Self:
        spec, status = body["spec"], body.get("status", {})
        spans = (span.split("-") for span in status.get("completedIndexes", "").split(",") if span)
        return cls(
            meta=Meta.from_body(body),
            suspended=spec.get("suspend", False),
            completed=frozenset(i for span in spans for i in range(int(span[0]), int(span[-1]) + 1)),
            failed=bool(status.get("failed")) or find_condition(body, "Failed").get("status") == "True",
            completion_time=optional_time(status.get("completionTime")),
            attempt=(spec["template"]["metadata"].get("annotations") or {}).get(ATTEMPT_ANNOTATION, ""),
        )


@dataclass(frozen=True, slots=True)
class Service(MetadataOnly):
    pass


@dataclass(frozen=True, slots=True)
class Claim:
    meta: Meta
    phase: str = "Bound"
    access_modes: tuple[str, ...] = ("ReadWriteMany",)
    storage_class: str = ""
    size: float = 0
    volume: str = ""
    is_provisioning: bool = False  # a volume has been asked for, so it does not wait for a pod's node

    @classmethod
    def from_body(cls, body: Json) -> Self:
        spec, status = body["spec"], body.get("status", {})
        return cls(
            meta=Meta.from_body(body),
            phase=status.get("phase", "Pending"),
            access_modes=tuple(status.get("accessModes") or spec.get("accessModes") or ()),
            storage_class=spec.get("storageClassName") or "",
            size=parse_quantity(spec["resources"]["requests"]["storage"]),
            volume=spec.get("volumeName", ""),
            is_provisioning=_PROVISIONER_ANNOTATION in (body["metadata"].get("annotations") or {}),
        )


@dataclass(frozen=True, slots=True)
class WarningEvent:
    """A Warning Event that can explain why pods do not start."""

    meta: Meta
    about: Meta
    reason: str
    message: str

    REASONS = (
        "FailedCreate",
        "FailedMount",
        "FailedAttachVolume",
        "FailedCreatePodSandBox",
        "ProvisioningFailed",
        "FailedResourceClaimCreation",
        "FailedPrepareDynamicResources",
    )

    @classmethod
    def from_body(cls, body: Json) -> Self | None:
        if body.get("reason") not in cls.REASONS:
            return None
        about = body["involvedObject"]
        return cls(
            meta=Meta.from_body(body),
            about=Meta(about.get("name", ""), about.get("namespace", ""), about.get("uid", "")),
            reason=body["reason"],
            message=body.get("message", "")[:1024],
        )
