"""What the operator wants of a pod: desired state in one annotation, read through a downward-API file."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

ANNOTATION = "trainwarden.dev/command"


@dataclass(frozen=True, slots=True)
class Command:
    """Written as `run=2 stop=1 grace=10 dump=0`. Readers skip words that they do not know."""

    run: int = 0  # run this attempt, once every process of earlier ones is gone
    stop: int = 0  # stop every attempt up to and including this one
    grace: int = 0  # seconds from the start of a stop to SIGKILL
    dump: int = 0  # when this rises, write all stacks to the log; done before a stop
    save_timeout: int = 0  # how many of the seconds of `grace` a stop waits for a save, before SIGTERM
    save: int = 0  # when this rises, save and train on

    def encode(self) -> str:
        return " ".join(f"{name}={value}" for name, value in dataclasses.asdict(self).items())

    def only_adds_dump_to(self, earlier: "Command") -> bool:
        return dataclasses.replace(earlier, dump=self.dump) == self

    @classmethod
    def annotated(cls, annotations: Mapping[str, str]) -> Self:
        return cls.decode(annotations.get(ANNOTATION, ""))

    @classmethod
    def decode(cls, text: str) -> Self:
        known = {field.name for field in dataclasses.fields(cls)}
        words = (word.partition("=") for word in text.split())
        return cls(**{key: int(n) for key, _, n in words if key in known and n.isdecimal() and len(n) < 10})
