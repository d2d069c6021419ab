"""Writes YAML in which scripts stay readable, and text stays text for kubectl."""

import re

import yaml

from trainwarden.api.base import Json

# PyYAML would leave `1e-4`, `08` and `y` bare, and kubectl would read them as numbers and a boolean.
_AMBIGUOUS = re.compile(r"[-+]?[\d._]+([eE][-+]?\d+)?|[-+]?0[oOxXbB]\w+|[yYnN]")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # Only double quotes can escape a character that a terminal would act on.
    if not text.replace("\n", "").isprintable():
        style = '"'
    else:
        style = "|" if "\n" in text else "'" if _AMBIGUOUS.fullmatch(text) else ""
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style or None)


_Dumper.add_representer(str, _represent_text)


def as_yaml(documents: list[Json]) -> str:
    text = yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)
    # What PyYAML has left unescaped, such as a right-to-left override, is within double quotes.
    return "".join(char if char.isprintable() or char == "\n" else f"\\U{ord(char):08X}" for char in text)
