"""Sends each run of a TrainingJob to an OpenTelemetry endpoint as a trace."""

import hashlib
import time

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

from trainwarden.api.names import TRACE_SUMMARY_ANNOTATION
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.tls import requests_session
from trainwarden.decisions.job.spans import Span, ended_spans, trace_span


class Tracing:
    """IDs are derived from the job, so a trace continues across restarts of the operator."""

    def __init__(self) -> None:
        self._resource = Resource.create({"service.name": "trainwarden"}).merge(
            OTELResourceDetector().detect()
        )
        self._processor = BatchSpanProcessor(OTLPSpanExporter(session=requests_session()))

    def job_changed(self, old: TrainingJob | None, new: TrainingJob | None) -> None:
        if old:
            after = new.status if new and new.meta.uid == old.meta.uid else None
            for span in ended_spans(old.status, after, time.time()):
                self._processor.on_end(self._to_otel(old, span))
            if new and after:
                summaries = (each.meta.annotations.get(TRACE_SUMMARY_ANNOTATION) for each in (old, new))
                if traced := trace_span(after, *summaries):
                    self._processor.on_end(self._to_otel(new, traced))

    def close(self) -> None:
        self._processor.shutdown()  # type: ignore[no-untyped-call]

    def _to_otel(self, job: TrainingJob, span: Span) -> ReadableSpan:
        run = f"{job.meta.uid} {job.status.submit_time}"
        attributes = {"job": job.meta.name, "run_id": job.status.run_id, **span.attributes}
        return ReadableSpan(
            name=span.name if span.parent else f"TrainingJob {job.meta.name}",
            context=_context(run, span.key),
            parent=_context(run, span.parent) if span.parent else None,
            resource=self._resource,
            attributes={
                "k8s.namespace.name": job.meta.namespace,
                **{f"trainwarden.{name}": value for name, value in attributes.items() if value is not None},
            },
            status=Status(StatusCode.ERROR, span.failure) if span.failure else Status(),
            start_time=int(span.start * 1e9),
            end_time=int(span.end * 1e9),
            instrumentation_scope=InstrumentationScope("trainwarden"),
        )


def _context(run: str, key: str) -> SpanContext:
    def number(text: str, size: int) -> int:
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:size])

    return SpanContext(number(run, 16), number(f"{run} {key}", 8), False, TraceFlags(TraceFlags.SAMPLED))
