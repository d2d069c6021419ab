"""The part of Grafana's dashboard format that our dashboards use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from trainwarden.api.base import Json

_WIDTH = 24
_SOURCE = {"type": "prometheus", "uid": "${datasource}"}


@dataclass(frozen=True)
class Query:
    expr: str
    legend: str = ""
    right_unit: str = ""  # puts it on an axis of its own, in this unit


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    queries: Sequence[Query]
    note: str = ""
    # `value` shows the latest value, `label` the legend of the current series, and `bars` a bar per series.
    kind: Literal["lines", "stack", "value", "label", "bars"] = "lines"
    link: str = ""

    def to_json(self) -> Json:
        over_time = self.kind in ("lines", "stack")
        defaults: Json = {"unit": self.unit, "color": {"mode": "palette-classic"}}
        if self.unit == "percentunit":
            defaults |= {"min": 0, "max": 1}
        if self.link:
            defaults["links"] = [{"title": "Open the job", "url": self.link}]
        options: Json = {"reduceOptions": {"calcs": ["lastNotNull"], "fields": "", "values": False}}
        if over_time:
            stacked = self.kind == "stack"
            stacking = {"mode": "normal" if stacked else "none", "group": "A"}
            defaults["custom"] = {"fillOpacity": 50 if stacked else 0, "stacking": stacking}
            options = {"tooltip": {"mode": "multi", "sort": "desc"}}
        elif self.kind == "bars":
            options |= {"orientation": "horizontal", "displayMode": "basic"}
            defaults.setdefault("min", 0)
        else:
            options |= {"textMode": "name" if self.kind == "label" else "value", "graphMode": "none"}
        named = {chr(ord("A") + at): query for at, query in enumerate(self.queries)}
        return {
            "type": "timeseries" if over_time else "bargauge" if self.kind == "bars" else "stat",
            "title": self.title,
            "description": self.note,
            "datasource": _SOURCE,
            "fieldConfig": {
                "defaults": defaults,
                "overrides": [_on_the_right(name, each) for name, each in named.items() if each.right_unit],
            },
            "options": options,
            "targets": [
                {
                    "refId": name,
                    "expr": query.expr,
                    "legendFormat": query.legend,
                    "range": over_time,
                    "instant": not over_time,
                }
                for name, query in named.items()
            ],
        }


def _on_the_right(name: str, query: Query) -> Json:
    settings = {
        "unit": query.right_unit,
        "custom.axisPlacement": "right",
        "custom.lineStyle": {"fill": "dash", "dash": [10, 10]},
    }
    return {
        "matcher": {"id": "byFrameRefID", "options": name},
        "properties": [{"id": key, "value": value} for key, value in settings.items()],
    }


@dataclass(frozen=True)
class Variable:
    """A drop-down with the values of the label `name` in `series`."""

    name: str
    series: str
    many: bool = False

    def to_json(self) -> Json:
        everything = {"multi": True, "includeAll": True, "allValue": ".*", "current": {"value": "$__all"}}
        return {
            "type": "query",
            "name": self.name,
            "datasource": _SOURCE,
            "query": f"label_values({self.series}, {self.name})",
            "refresh": 2,  # whenever the time range changes
            "sort": 3 if self.name == "worker" else 1,  # by number, or by alphabet
            **(everything if self.many else {}),
        }


@dataclass(frozen=True)
class Dashboard:
    uid: str
    title: str
    since: str
    variables: Sequence[Variable]
    rows: Mapping[str, Sequence[Sequence[Panel]]]  # each has lines of panels, which share the width

    def to_json(self) -> Json:
        source = {"type": "datasource", "name": "datasource", "query": "prometheus"}
        return {
            "uid": self.uid,
            "title": self.title,
            "tags": ["trainwarden"],
            "schemaVersion": 39,
            "graphTooltip": 1,  # one crosshair through all panels
            "refresh": "30s",
            "time": {"from": f"now-{self.since}", "to": "now"},
            "links": [{"type": "dashboards", "tags": ["trainwarden"], "keepTime": True}],
            "templating": {"list": [source, *(variable.to_json() for variable in self.variables)]},
            "panels": [{"id": number, **panel} for number, panel in enumerate(self._layout(), 1)],
        }

    def _layout(self) -> Iterator[Json]:
        top = 0
        for title, lines in self.rows.items():
            place = {"x": 0, "y": top, "w": _WIDTH, "h": 1}
            yield {"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": place}
            top += 1
            for line in lines:
                width = _WIDTH // len(line)
                height = 4 if all(panel.kind in ("value", "label") for panel in line) else 8
                for at, panel in enumerate(line):
                    yield {**panel.to_json(), "gridPos": {"x": at * width, "y": top, "w": width, "h": height}}
                top += height
