"""Why a TrainingJob is slow, stuck or not learning."""

from enum import StrEnum

from trainwarden.api.base import Model, Time


class Cause(StrEnum):
    NONE = "None"
    DATA_LOADING = "DataLoading"
    STORAGE = "Storage"
    NETWORK = "Network"
    STRAGGLER = "Straggler"
    GPU_THROTTLED = "GPUThrottled"
    GPU_FAULT = "GPUFault"
    DEADLOCK = "Deadlock"
    MODEL_DIVERGED = "ModelDiverged"
    MODEL_PLATEAU = "ModelPlateau"
    UNKNOWN = "Unknown"


class Suspicion(Model):
    cause: Cause
    """What the measurements now point to."""
    worker: int | None = None
    """The worker that they point to."""
    since: Time
    """When they first did."""


class Diagnosis(Model):
    cause: Cause
    """`None` if nothing was found, and `Unknown` if there is too little to judge by."""
    worker: int | None = None
    """The worker at fault, where there is one."""
    message: str = ""
    """The numbers behind it, as they stood at `since`, and what to try."""
    since: Time | None = None
    """When it was made."""
    pending: Suspicion | None = None
    """A different finding, which replaces this one if it lasts."""
