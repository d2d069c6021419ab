"""`make record`: adds what is new to the records, unless something in them has been broken."""

import json
import sys

from dev import REPO
from dev.compatibility.changes import breaks
from dev.compatibility.surfaces import SURFACES, current
from trainwarden.api.base import Json

FOLDER = REPO / "tests/static/compatibility/recorded"


def recorded(surface: str) -> dict[str, Json]:
    lines = (FOLDER / f"{surface}.jsonl").read_text().splitlines()
    return dict(map(json.loads, lines))


def main() -> None:
    if broken := [f"{name}: {each}" for name in SURFACES for each in breaks(recorded(name), current(name))]:
        sys.exit("\n".join([*broken, "Nothing was recorded; see docs/compatibility.md."]))
    for surface in SURFACES:
        before, now = recorded(surface), current(surface)
        # An entry a line, so that a diff shows each addition and one can be struck out.
        lines = (json.dumps(entry, sort_keys=True) + "\n" for entry in sorted(now.items()))
        (FOLDER / f"{surface}.jsonl").write_text("".join(lines))
        print(
            f"{surface}: {sum(before.get(name) != now[name] for name in now)} of {len(now)} entries are new"
        )


if __name__ == "__main__":
    main()
