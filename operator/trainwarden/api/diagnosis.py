"""Why a TrainingJob is slow, stuck or not learning."""

from enum import StrEnum

from trainwarden.api.base import Model, Time


class Cause(StrEnum):
    NONE = "None"
    DATA_LOADING = "DataLoading"
    STORAGE = "Storage"
    NETWORK = "Network"
    STRAGGLER = "Straggler"
    CPU_STARVED = "CPUStarved"
    GPU_THROTTLED = "GPUThrottled"
    GPU_FAULT = "GPUFault"
    DEADLOCK = "Deadlock"
    MODEL_DIVERGED = "ModelDiverged"
    MODEL_PLATEAU = "ModelPlateau"
    UNKNOWN = "Unknown"


class PendingDiagnosis(Model):
    cause: Cause
    """The cause that the latest measurements show."""
    worker: int | None = None
    """The worker at fault, if there is one."""
    since: Time
    """When the measurements first showed it."""


class Diagnosis(Model):
    cause: Cause
    """`None` if nothing was found, and `Unknown` if there is not enough data."""
    worker: int | None = None
    """The worker at fault, if there is one."""
    message: str = ""
    """The measurements at the time in `since`, and what to try."""
    since: Time | None = None
    """When this diagnosis was made."""
    pending: PendingDiagnosis | None = None
    """A different diagnosis, which replaces this one if it lasts."""
