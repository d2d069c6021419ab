"""The TrainingJob resource."""

from trainwarden.api.base import Json
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.api.names import TRAINING_JOBS
from trainwarden.api.resource import Resource, parse_resource
from trainwarden.api.schema import column, definition

TrainingJob = Resource[TrainingJobSpec, TrainingJobStatus]


def parse_training_job(body: Json, known: TrainingJob | None = None) -> TrainingJob:
    return parse_resource(body, TrainingJobSpec, TrainingJobStatus, DEFINITION, known)


DEFINITION = definition(
    TRAINING_JOBS,
    "tj",
    TrainingJobSpec,
    TrainingJobStatus,
    [
        column("Phase", ".status.phase"),
        column("Reason", ".status.reason"),
        column("Priority", ".spec.priorityClassName", wide=True),
        column("Position", ".status.queuePosition", "integer", wide=True),
        column("Vendor", ".status.accelerator.vendor"),
        column("Model", ".status.accelerator.model", wide=True),
        column("Workers", ".spec.workers", "integer"),
        column("Step", ".status.progress.step", "integer"),
        column("Total", ".status.progress.totalSteps", "integer", wide=True),
        column("ETA", ".status.progress.estimatedCompletionTime", wide=True),
        column("Loss", ".status.progress.loss", "number", wide=True),
        column("Diagnosis", ".status.diagnosis.cause", wide=True),
        column("Goodput", ".status.goodput.percent", "integer", wide=True),
        column("Attempt", ".status.attempt", "integer"),
        column("Restarts", ".status.restarts", "integer", wide=True),
    ],
)
