"""What a submission asks for: the flags of `submit`, the arguments of `Client.submit`, a defaults file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from trainwarden.api.base import Json, at_most
from trainwarden.sdk.errors import InvalidJob

DEFAULTS_FILE = "trainwarden.yaml"
_MAX_FILE_BYTES = 256 * 1024
_MAX_SPEC_VALUES = 20_000


class Options(TypedDict, total=False):
    """The fields of `Settings`, as a caller may give them."""

    name: str
    image: str | Mapping[str, str]
    gpus: int
    workers: int
    vendors: Sequence[str]
    models: Sequence[str]
    cpu: str | float
    memory: str
    env: Mapping[str, object]
    secrets: Sequence[str]
    data: Sequence[str]
    checkpoints: str
    priority: str
    labels: Mapping[str, str]
    code: str | os.PathLike[str]
    include: Sequence[str]
    exclude: Sequence[str]
    spec: Mapping[str, Any]
    defaults: str | os.PathLike[str]


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float | Path) else value


_Text = Annotated[str, BeforeValidator(_as_text)]
_Texts = Annotated[list[_Text], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str | None = None
    image: str | dict[str, str] | None = None
    gpus: int = Field(default=1, ge=0)
    workers: int = Field(default=1, ge=1)
    vendors: _Texts = []
    models: _Texts = []
    cpu: _Text | None = None
    memory: _Text | None = None
    env: dict[str, _Text] = {}
    secrets: _Texts = []
    data: _Texts = []
    checkpoints: str | None = None
    priority: str | None = None
    labels: dict[str, _Text] = {}
    code: Path | None = None
    include: _Texts = []
    exclude: _Texts = []
    spec: Annotated[Json, at_most(_MAX_SPEC_VALUES)] = {}


def settings_from(options: Options) -> Settings:
    """Options replace the file's values, but add to its variables, labels, secrets, data and patterns."""
    given = {name: value for name, value in options.items() if value is not None and name != "defaults"}
    own = _validated(given, "")
    if not (path := options.get("defaults")):
        return own
    base = _read(Path(path))
    changes = {name: getattr(own, name) for name in given}
    changes |= {name: getattr(base, name) | getattr(own, name) for name in ("env", "labels", "spec")}
    changes |= {name: getattr(base, name) + getattr(own, name) for name in ("secrets", "data", "exclude")}
    return base.model_copy(update=changes)


def find_defaults(folder: Path) -> Path | None:
    """In the folder, or above it within the same git repository."""
    above = [folder, *folder.parents]
    top = next((at for at, each in enumerate(above) if (each / ".git").exists()), 0)
    return next((file for each in above[: top + 1] if (file := each / DEFAULTS_FILE).is_file()), None)


def _read(file: Path) -> Settings:
    try:
        with file.open("rb") as stream:
            content = stream.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise InvalidJob(f"{file} is larger than {_MAX_FILE_BYTES // 1024} KiB")
        # Outside `spec`, values stay as they were typed: `1.10`, `no` and `010` are text.
        fields, typed = yaml.load(content, yaml.BaseLoader) or {}, yaml.safe_load(content)
    except OSError as error:
        raise InvalidJob(f"cannot read {file}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidJob(f"{file} is not valid YAML: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidJob(f"{file} must hold settings such as `image: NAME`")
    if "include" in fields:
        raise InvalidJob(f"{file}: include may ship keys, so it is taken only from whoever submits")
    fields = {name: value for name, value in fields.items() if value != ""}
    settings = _validated(fields | ({"spec": typed["spec"]} if "spec" in fields else {}), f"{file}: ")
    return settings.model_copy(update={"code": settings.code and file.parent / settings.code.expanduser()})


def _validated(fields: Json, where: str) -> Settings:
    try:
        return Settings.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        known = ", ".join(Settings.model_fields)
        why = f"no such setting. There are: {known}" if first["type"] == "extra_forbidden" else first["msg"]
        raise InvalidJob(f"{where}{first['loc'][0]}: {why}") from None
