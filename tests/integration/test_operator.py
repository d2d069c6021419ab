"""What the operator tells of itself, and the namespaces that it serves."""

import json
import socket
import subprocess
import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from dev.host.waiting import wait_for
from tests.support.jobs import bound_pods
from tests.support.workers import plain_job

PROGRAM = Path(sys.executable).with_name("trainwarden")


def total(operator, name, **labels):
    families = text_string_to_metric_families(operator.metrics())
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    assert samples, name
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_it_serves_chosen_namespaces_logs_json_and_counts_its_work(api, control_plane, operator):
    control_plane.add_node("n1")
    operator.stop()
    operator.log_path.unlink()
    elsewhere = api.within("default")
    elsewhere.apply(plain_job("unserved"))
    operator.start(f"--watch-namespace={api.namespace}", "--watch-namespace=absent", "--log-format=json")
    api.apply(plain_job("served"))
    bound_pods(api, 1, "served")
    assert "phase" not in elsewhere.get("TrainingJob", "unserved").get("status", {})
    elsewhere.delete("TrainingJob", "unserved")

    lines = [json.loads(line) for line in operator.log().splitlines()]
    assert any("Placed" in line["message"] and line["severity"] == "info" for line in lines)
    assert total(operator, "trainwarden_reconcile_seconds_count", kind="TrainingJob") >= 1
    assert total(operator, "trainwarden_queue_wait_seconds_count", kind="TrainingJob") >= 1
    assert total(operator, "trainwarden_api_requests_total", method="POST", code="201") >= 2
    wait_for(lambda: total(operator, "trainwarden_queue_depth") == 0)


def test_sigterm_ends_it_while_it_is_still_starting(tmp_path):
    """As PID 1 it has no default action to fall back on."""
    with socket.create_server(("127.0.0.1", 0)) as mute:
        mute.settimeout(60)
        config = {
            "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{mute.getsockname()[1]}"}}],
            "users": [{"name": "a", "user": {"token": "fake"}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        (tmp_path / "config").write_text(json.dumps(config))
        command = [PROGRAM, "run", "--image=a", "--address=127.0.0.1"]
        variables = {"KUBECONFIG": str(tmp_path / "config")}
        with subprocess.Popen(command, env=variables) as process, mute.accept()[0]:
            process.terminate()
            assert process.wait(60) == 0


def test_a_list_of_namespaces_in_one_option_is_refused():
    command = [PROGRAM, "run", "--watch-namespace=a,b"]
    refusal = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (refusal.returncode, "repeat the option" in refusal.stderr) == (2, True)
