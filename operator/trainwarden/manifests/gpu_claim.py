"""The request by which a worker claims its GPUs through Dynamic Resource Allocation."""

import json
import math

from trainwarden.api.base import Json
from trainwarden.model.gpu_types import GpuType

CLAIM_NAME = "trainwarden-gpus"  # in the pod


def device_request(gpus: GpuType, count: int, min_memory: float | None) -> Json:
    """One `exactly` request with no constraint, which is all that Kueue can count."""
    driver = gpus.driver
    wanted = {
        "type": driver.sliced if gpus.profile else driver.whole,
        driver.profile_attribute: gpus.profile,
        "productName": gpus.product,
    }
    # To read an entry that a device lacks would abort the whole allocation.
    attributes, capacity = (f"device.{part}[{_text(driver.name)}]" for part in ("attributes", "capacity"))
    conditions = [
        f"{_text(name)} in {attributes} && {attributes}.{name} == {_text(value)}"
        for name, value in wanted.items()
        if value
    ]
    if min_memory:
        least = f"quantity({_text(str(math.ceil(min_memory)))})"
        conditions.append(f'"memory" in {capacity} && {capacity}.memory.compareTo({least}) >= 0')
    exactly = {
        "deviceClassName": gpus.device_class,
        "allocationMode": "ExactCount",
        "count": count,
        "selectors": [{"cel": {"expression": each}} for each in conditions],
    }
    return {"name": "gpus", "exactly": exactly}


def _text(value: str) -> str:
    """A JSON string is a CEL string, as long as nothing is written as a surrogate pair."""
    return json.dumps(value, ensure_ascii=False)
