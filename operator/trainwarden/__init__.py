"""A Kubernetes operator that keeps GPUs doing useful work, and its Python client."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainwarden.sdk.client import Client
    from trainwarden.sdk.errors import (
        ClusterError,
        InvalidJob,
        JobFailed,
        JobNotFound,
        TrainwardenError,
        WaitTimeout,
    )
    from trainwarden.sdk.results import Checkpoint, Job, LogLine

__all__ = [
    "Checkpoint",
    "Client",
    "ClusterError",
    "InvalidJob",
    "Job",
    "JobFailed",
    "JobNotFound",
    "LogLine",
    "TrainwardenError",
    "WaitTimeout",
]


def __getattr__(name: str) -> object:
    """The client is imported on first use, since the collector in every training pod imports this package."""
    for module in ("errors", "results", "client") if name in __all__ else ():
        if found := getattr(importlib.import_module(f"{__name__}.sdk.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
