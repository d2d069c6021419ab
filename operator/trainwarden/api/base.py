"""Field types and the base model that both custom resources are built from."""

import re
import time
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    PlainSerializer,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel

from trainwarden.protocol.durations import UNIT_SECONDS, WHOLE_AND_POSITIVE, parse_duration

Json = dict[str, Any]

MAX_MESSAGE = 2048
MAX_DEPTH = 32


class Model(BaseModel):
    """Immutable and camelCase on the wire. A field's docstring is its description in the CRD."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        frozen=True,
        extra="ignore",  # a rolled-back operator must still read what a newer one stored
        use_attribute_docstrings=True,
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def rules(*checks: tuple[str, str]) -> Json:
    """CEL rules as (rule, message) pairs, for `json_schema_extra`."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in checks]}


def at_most(count: int) -> AfterValidator:
    """Bounds a `Json` field. That is an open object in the CRD, so the API server does not look into it."""

    def check(value: Json) -> Json:
        level: list[Any] = [value]
        seen = 0
        for _ in range(MAX_DEPTH):
            collections = (each.values() if isinstance(each, dict) else each for each in level)
            level = [item for each in collections for item in each]
            if (seen := seen + len(level)) > count:
                raise ValueError(f"must hold at most {count} values")
            if not (level := [each for each in level if isinstance(each, dict | list)]):
                return value
        raise ValueError(f"must be nested at most {MAX_DEPTH} deep")

    return AfterValidator(check)


class _CheckedText(str):
    """Text that must match a pattern. The API server enforces it too, with the same message."""

    pattern: ClassVar[str]
    message: ClassVar[str]

    def __new__(cls, text: str) -> Self:
        if not re.fullmatch(cls.pattern, text):
            raise ValueError(cls.message)
        return super().__new__(cls, text)

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, handler: GetCoreSchemaHandler) -> Any:
        return handler.generate_schema(Annotated[str, AfterValidator(cls)])

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> Json:
        return {"type": "string", "maxLength": 24, **rules((f"self.matches('^{cls.pattern}$')", cls.message))}


class Duration(_CheckedText):
    pattern = WHOLE_AND_POSITIVE
    message = "must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d"

    @property
    def seconds(self) -> int:
        return int(parse_duration(self))


class Size(_CheckedText):
    pattern = "[0-9]+([.][0-9]+)?([KMGTP]i|[kMGTP])"
    message = "must be a size with a Kubernetes unit, such as 80Gi or 500G (not GB)"

    @property
    def bytes(self) -> float:
        return parse_quantity(self)


_QUANTITY = re.compile(r"([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)([KMGTPE]i|[numkMGTPE])?")
_MAX_QUANTITY = 1e30  # the API server takes any exponent, and sums must stay finite
_QUANTITY_SCALES = {
    **{prefix + "i": 1024.0**power for power, prefix in enumerate("KMGTPE", start=1)},
    **{prefix: 1000.0**power for power, prefix in enumerate("num kMGTPE", start=-3)},
}


def parse_quantity(quantity: str | float) -> float:
    """A Kubernetes quantity such as `500m`, `2Gi` or `1e3` as a number."""
    parts = _QUANTITY.fullmatch(str(quantity))
    if not parts:
        raise ValueError(f"{quantity!r} is not a quantity such as 2, 500m or 16Gi")
    return min(float(parts[1]) * _QUANTITY_SCALES[parts[2] or " "], _MAX_QUANTITY)


def parse_time(moment: str | float) -> float:
    return datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment


def format_time(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def format_duration(seconds: float) -> str:
    """The two largest units, as in `1h30m`."""
    parts: list[str] = []
    left = max(0, round(seconds))
    for unit, size in UNIT_SECONDS.items():
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def printable(text: str, limit: int = MAX_MESSAGE) -> str:
    """Untrusted text, shortened to `limit` and without control characters or terminal escapes."""
    plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text[: limit * 4])
    plain = "".join(char if char.isprintable() or char == "\n" else " " for char in plain)
    return plain if len(plain) <= limit else plain[: limit - 3] + "..."


# Seconds since the epoch in code; RFC 3339, in whole seconds, on the wire.
Time = Annotated[
    float,
    BeforeValidator(parse_time),
    PlainSerializer(format_time, return_type=str),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]

LabelMap = Annotated[dict[str, Annotated[str, Field(max_length=63)]], Field(max_length=64)]


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """The cause, in one CamelCase word."""
    message: str = ""
    """The cause and the fix, in words."""
    last_transition_time: Time
    """When `status` last changed."""
    observed_generation: int | None = None
    """The generation of the spec that this was judged on."""


Conditions = Annotated[
    list[Condition],
    Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
]
