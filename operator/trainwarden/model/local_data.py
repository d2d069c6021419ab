"""The annotation that lists what pods have written to a node's own disks. It outlives the pods."""

from functools import lru_cache

from pydantic import Field, ValidationError

from trainwarden.api.base import Model
from trainwarden.api.names import LOCAL_DATA_ANNOTATION
from trainwarden.model.cluster import Node


class LocalData(Model):
    """The value of LOCAL_DATA_ANNOTATION, as JSON. It is stored: add fields with defaults, change none."""

    host_paths: dict[str, str] = Field(default={})  # a path, and the first pod that wrote there
    volumes: dict[str, str] = Field(default={})  # a hostPath PersistentVolume, and its claim
    incomplete: bool = False  # there is more than these list

    def encode(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)


def local_data_of(node: Node) -> LocalData:
    return _decode(node.meta.annotations.get(LOCAL_DATA_ANNOTATION) or "{}")


@lru_cache(maxsize=1024)
def _decode(text: str) -> LocalData:
    try:
        return LocalData.model_validate_json(text)
    except ValidationError:
        return LocalData(incomplete=True)
