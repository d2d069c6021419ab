"""Writes YAML that kubectl reads as it was meant."""

import re
from collections.abc import Iterable

import yaml

from trainwarden.api.base import Json


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


# PyYAML takes `1e-4`, `0o7` and `y` for text and leaves them bare, but kubectl takes them for other types.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?[\d._]+([eE][-+]?[\d_]+)?$|[-+]?0[oOxXbB]\w+$|[yYnN]$"),
    list("-+.0123456789yYnN"),
)


def as_yaml(documents: Iterable[Json]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=110)
