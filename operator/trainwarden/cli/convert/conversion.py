"""Converts each object of the input by its kind, and checks that the operator could run the result."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from trainwarden.api.base import Json
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import Target
from trainwarden.api.meta import Meta
from trainwarden.api.names import TRAINING_JOBS
from trainwarden.cli.convert.batch_job import convert_job
from trainwarden.cli.convert.fields import ConversionError, Field, Note, report
from trainwarden.cli.convert.metadata import convert_metadata
from trainwarden.cli.convert.pytorchjob import convert_pytorchjob
from trainwarden.cli.convert.tfjob import convert_tfjob
from trainwarden.cli.convert.trainjob import RUNTIME_KINDS, convert_trainjob, find_runtime
from trainwarden.manifests.pod import JobInputs, PodSettings, pod_template

_GROUPS = {
    "PyTorchJob": "kubeflow.org",
    "TFJob": "kubeflow.org",
    "TrainJob": "trainer.kubeflow.org",
    "Job": "batch",
}
KINDS = "PyTorchJob, TFJob, TrainJob or Job"


@dataclass(frozen=True)
class Conversion:
    """Of one object. With neither a job nor an error, it is not a kind that is converted."""

    subject: str
    job: Json | None = None
    notes: Sequence[Note] = ()
    error: str = ""


def convert_objects(objects: list[Field], image: str | None = None) -> list[Conversion | None]:
    """One for each object, but None for a runtime that is now part of a job."""
    runtimes = [
        each for each in objects if _text(each, "kind") in RUNTIME_KINDS and _text(each, "metadata", "name")
    ]
    conversions, used = [], set()
    for each in objects:
        kind, version = _text(each, "kind"), _text(each, "apiVersion")
        name = _text(each, "metadata", "name") or _text(each, "metadata", "generateName")
        subject = f"{kind}/{name}".rstrip("/") if kind else "a document with no kind"
        if _GROUPS.get(kind) != version.partition("/")[0]:
            shown = f"{subject} of {version or 'no apiVersion'}" if kind in _GROUPS else subject
            conversions.append(Conversion(shown))
            continue
        try:
            runtime = find_runtime(each, runtimes) if kind == "TrainJob" else Field()
            used.add(runtime.key)
            job = _convert(each, runtime, image)
            conversions.append(Conversion(subject, job, report(each) + report(runtime)))
        except ConversionError as error:
            conversions.append(Conversion(subject, error=str(error)))
    return [None if each.subject in used else each for each in conversions]


def _text(document: Field, *keys: str) -> str:
    """Documents of other programs may have any shape."""
    for key in keys:
        document = document.content.get(key, Field()) if isinstance(document.content, dict) else Field()
    return document.content if isinstance(document.content, str) else ""


def _convert(source: Field, runtime: Field, image: str | None) -> Json:
    source["apiVersion"].accept()
    source["status"].drop_generated()
    metadata = convert_metadata(source["metadata"])
    match source["kind"].take():
        case "PyTorchJob":
            spec = convert_pytorchjob(source, image)
        case "TFJob":
            spec = convert_tfjob(source, image)
        case "TrainJob":
            spec = convert_trainjob(source, runtime, image)
        case _:
            spec = convert_job(source, image)
    _check(spec)
    spec = dict(sorted(spec.items(), key=lambda item: item[0] == "template"))
    return {
        "apiVersion": TRAINING_JOBS.api_version,
        "kind": TRAINING_JOBS.name,
        "metadata": metadata,
        "spec": spec,
    }


def _check(spec: Json) -> None:
    try:
        parsed = TrainingJobSpec.model_validate(spec)
        pod_template(JobInputs(Meta("job"), parsed, PodSettings("operator"), Target(choice=0), "job-1"))
    except ValidationError as error:
        first = error.errors()[0]
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
        raise ConversionError(f"the TrainingJob's spec{path} would be invalid: {first['msg']}") from None
    except ValueError as error:
        raise ConversionError(f"no pod could be made from the TrainingJob: {error}") from None
