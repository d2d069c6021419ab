"""PriorityClasses for a test or a chaos run."""

import contextlib
from collections.abc import Iterator

from dev.cluster.api import Api, Object


def priority_class(name: str, value: int, **more: object) -> Object:
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return {**kind, "metadata": {"name": name}, "value": value, **more}


@contextlib.contextmanager
def priority_classes(api: Api, *classes: Object) -> Iterator[None]:
    """They belong to no namespace, so they would not be removed with one."""
    try:
        for each in classes:
            api.apply(each)
        yield
    finally:
        for each in classes:
            api.delete("PriorityClass", each["metadata"]["name"])
