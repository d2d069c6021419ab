"""The PromQL of a round: one literal metric name to a query, which is all that some back ends take."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.decisions.monitor.exporters import CUSTOM, EXPORTERS, HARDWARE_XIDS, Exporter, Metric, Signal

_SELECTOR = re.compile(r'\s*[a-zA-Z_:][\w:]*\s*(\{([^{}"#]|"([^"\\]|\\.)*")*\})?\s*')
_MAX_STEP = 10


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    exporter: Exporter
    metric: Metric
    peak: bool = False  # gives only the GPUs on which the metric reached the idle threshold


def sample_queries(spec: GPUMonitorSpec, lookback: int) -> Iterator[Query]:
    """Raw samples of utilisation. Only they show age, gaps, bursts and sentinel values for what they are."""
    for exporter in EXPORTERS:
        for metric in exporter.metrics:
            if (only := _sample_matcher(exporter, metric)) is not None:
                yield Query(f"{_selector(metric, spec, only)}[{lookback}s]", exporter, metric)
    if spec.queries.utilization:
        yield Query(_custom_range(spec, spec.queries.utilization, lookback), CUSTOM, CUSTOM.metrics[0])


def _custom_range(spec: GPUMonitorSpec, promql: str, lookback: int) -> str:
    if _SELECTOR.fullmatch(promql):
        return f"{promql.strip()}[{lookback}s]"
    step = max(1, min(_MAX_STEP, spec.interval.seconds, spec.stale_seconds // 3))
    return f"({promql}\n)[{lookback}s:{step}s]"  # the line break ends a comment


def detail_queries(
    spec: GPUMonitorSpec, lookback: int, exporters: Iterable[Exporter], locating: Sequence[str]
) -> Iterator[Query]:
    """The other metrics of the exporters that answered, cut down to the labels that identify a GPU."""
    if (custom := spec.queries.utilization) and not _SELECTOR.fullmatch(custom):
        # VictoriaMetrics overwrites the last points of a subquery that it returns as such.
        text = f"max_over_time({_custom_range(spec, custom, lookback)}) >= {spec.idle.below_percent}"
        yield Query(text, CUSTOM, CUSTOM.metrics[0], peak=True)
    for exporter in exporters:
        labels = (*locating, *exporter.card_labels, *exporter.slice_labels)
        by = f"by ({','.join(filter(None, (*labels, exporter.mode_label, spec.queries.node_label)))})"
        for metric in exporter.metrics:
            series = _selector(metric, spec)
            if metric.signal in (Signal.SLICE_UTILIZATION, Signal.OTHER_ACTIVITY, Signal.TENSOR):
                threshold = spec.idle.below_percent / 100 / metric.scale
                text = f"max {by} (max_over_time({series}[{lookback}s])) >= {threshold:g}"
                yield Query(text, exporter, metric, peak=True)
            if metric.signal is Signal.XID_COUNT:
                # A GPU with no errors has a series with no code, which shows that the counter is on.
                codes = f'xid=~"{"|".join(map(str, HARDWARE_XIDS))}|0|"'
                yield Query(f"sum {by} ({_selector(metric, spec, codes)})", exporter, metric)
            elif metric.signal is Signal.LAST_XID:
                # Each code is a series of its own, and the next code ends it.
                text = f"max {by[:-1]},err_code) (max_over_time({series}[{lookback}s]))"
                yield Query(text, exporter, metric)
            elif metric.cumulative:
                yield Query(f"sum {by} (rate({series}[{lookback}s]))", exporter, metric)
            elif metric.signal not in (Signal.UTILIZATION, Signal.SLICE_UTILIZATION, Signal.OTHER_ACTIVITY):
                yield Query(f"max {by} ({series})", exporter, metric)


def _sample_matcher(exporter: Exporter, metric: Metric) -> str | None:
    """A matcher for the series whose samples are needed: empty for all of them, None for none."""
    if metric.signal is Signal.SLICE_UTILIZATION:
        if exporter.mode_label:
            return f'{exporter.mode_label}!~"(?i)none|spx|"'
        return f'{exporter.slice_labels[0]}!=""'
    return "" if metric.signal is Signal.UTILIZATION else None


def _selector(metric: Metric, spec: GPUMonitorSpec, extra: str = "") -> str:
    matchers = spec.prometheus.matchers
    terms = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in matchers.items()]
    inside = ",".join(filter(None, [*terms, extra]))
    return f"{metric.name}{{{inside}}}" if inside else metric.name
