"""A job's goodput, metrics and trace, across a restart of the operator."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from dev.host.waiting import holds, wait_for
from tests.support.jobs import message_of
from tests.support.workers import end, plain_job, run, succeed
from trainwarden.api.base import parse_time
from trainwarden.api.names import TRACE_SUMMARY_ANNOTATION


@pytest.fixture
def otlp():
    """A stand-in endpoint that decodes with OpenTelemetry's own message definitions."""
    spans = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            if self.path == "/v1/traces":
                spans.extend(
                    s for each in request.resource_spans for scope in each.scope_spans for s in scope.spans
                )
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}, spans
        server.shutdown()


def test_goodput_metrics_and_one_trace_survive_a_restart_of_the_operator(api, control_plane, otlp, operator):
    env, spans = otlp
    operator.stop()
    operator.start(env=env)
    control_plane.add_node("n1")
    created = api.apply(plain_job())["metadata"]["creationTimestamp"]
    end(api, run(api)[0], 1)
    run(api, of_job="job-2")
    message_of(api, "Progressing", "NoProgressSignal")

    def metrics():
        return operator.metrics()

    job = f'namespace="{api.namespace}"'
    assert (
        f'trainwarden_job_attempts_ended_total{{{job},reason="Crashed",trainingjob="job"}} 1.0' in metrics()
    )
    operator.stop()
    operator.start(env=env)
    holds(lambda: api.get("TrainingJob", "job")["status"]["attempt"], lambda attempt: attempt == 2, seconds=1)
    summary = {"end": time.time(), "seconds": 1, "cause": "pageFaults", "percent": 80, "worker": 0}
    for text in ("not a summary", json.dumps(summary | {"percentByCause": {"pageFaults": 80}})):
        api.patch("TrainingJob", "job", {"metadata": {"annotations": {TRACE_SUMMARY_ANNOTATION: text}}})
    status = succeed(api, of_job="job-2")
    seconds = {name: amount for name, amount in status["goodput"].items() if name.endswith("Seconds")}
    assert sum(seconds.values()) == parse_time(status["completionTime"]) - parse_time(created)
    assert seconds["trainingSeconds"] >= 1

    api.delete("TrainingJob", "job")
    wait_for(metrics, lambda text: job not in text)
    operator.stop()
    [traced] = [span for span in spans if span.name == "trace"]
    spans.remove(traced)
    assert (traced.trace_id, traced.parent_span_id) == (spans[3].trace_id, spans[3].span_id)
    assert {each.key: each.value.string_value for each in traced.attributes}[
        "trainwarden.cause"
    ] == "pageFaults"
    assert [span.name for span in spans] == ["queued", "attempt", "restart", "attempt", "TrainingJob job"]
    assert {(span.trace_id, span.parent_span_id) for span in spans[:-1]} == {
        (spans[-1].trace_id, spans[-1].span_id)
    }
