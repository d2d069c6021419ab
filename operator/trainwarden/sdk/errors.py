"""The client's exceptions. A command prints one as a line, and exits with 1."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainwarden.sdk.results import Job


class TrainwardenError(Exception):
    """The base of the others, and what is raised when a job's state does not allow a request."""


class ClusterError(TrainwardenError):
    """The kubeconfig is unusable, or the API server cannot be reached or denies the request."""


class InvalidJob(TrainwardenError, ValueError):
    """The job was not submitted, because of its settings, its name or its code."""


class JobNotFound(TrainwardenError, LookupError):
    pass


class JobFailed(TrainwardenError):
    def __init__(self, job: "Job") -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        return f"{self.job.name} has failed: {self.job.message}"


class WaitTimeout(TrainwardenError, TimeoutError):
    """The job goes on."""
