"""The plugin, the dashboards and the alerts, all looking at one live job."""

import json
import math
import re
import signal
import time

import pytest
import requests

from dev.generate.fleet_dashboard import FLEET
from dev.generate.job_dashboard import JOB
from dev.host.waiting import wait_for
from tests.support.jobs import pods_of, reasons
from tests.support.views.live import fleet_viewer, live_run

GREETING = "[bold]ready[/bold] :smile:"


@pytest.fixture(scope="module")
def live(any_cluster, operator, tmp_path_factory):
    with live_run(any_cluster, tmp_path_factory.mktemp("views")) as run:
        yield run


def test_logs_are_labelled_and_only_text(live):
    lines = live.editor.run("logs", "tj/job").splitlines()
    assert [line.split("]")[0] for line in lines if line.endswith(GREETING)] == ["[worker 0", "[worker 1"]
    [line] = live.editor.run("logs", "job", "--worker=1", "--tail=1", "--timestamps").splitlines()
    assert re.match(r"\d{4}-\S+ [^[]", line)


def test_stacks_show_every_rank_and_leave_the_job_running(live):
    dump = live.editor.json("stacks", "job")
    assert [(each["worker"], each["rank"]) for each in dump["processes"]] == [(0, 0), (1, 1)]
    assert all(each["frames"][-1]["file"] == "/code/train.py" for each in dump["processes"])
    assert not dump["unread"] and not reasons(live.api.get("TrainingJob", "job")["status"])


def test_a_profile_finds_the_slow_function_and_the_collectives(live):
    summary = live.editor.json("profile", "job", "--duration=4s")
    assert "dawdle" in [each["function"] for each in summary["functions"][:2]]
    assert [each["rank"] for each in summary["processes"]] == [0, 1]
    assert 0 < summary["processes"][0]["communication"] < 1
    [file] = live.editor.folder.glob("job-*.speedscope.json")
    saved = json.loads(file.read_text())
    assert "dawdle" in [frame["name"] for frame in saved["shared"]["frames"]] and len(saved["profiles"]) == 2


def test_an_idle_node_is_announced_through_alertmanager(live):
    # On a slow machine the job's node is idle too, until the job starts.
    labels = {}
    while labels.get("node") in (None, "cuda-1"):
        [alert] = live.alerts.get(timeout=120)["alerts"]
        labels, annotations = alert["labels"], alert["annotations"]
    assert (labels["alertname"], labels["node"], labels["monitor"]) == ("UnusedResources", "rocm-1", "fleet")
    assert annotations["summary"] == "The GPUs of node rocm-1 are idle."


def test_doctor_finds_nothing_wrong(live):
    # Until its idle window has been watched, the monitor rightly calls a node Unknown.
    live.api.wait("GPUMonitor", "fleet", lambda monitor: not monitor["status"]["gpus"]["unknown"])
    checks = live.admin.json("doctor")["checks"]
    assert {check["result"] for check in checks} == {"Passed"}, checks
    assert {"CRDs", "Operator RBAC", "Nodes", "Exporters", "Collectors"} <= {each["name"] for each in checks}


@pytest.mark.parametrize("store", ["prometheus", "victoria-metrics"])
@pytest.mark.parametrize("dashboard", [JOB, FLEET], ids=lambda dashboard: dashboard.uid)
def test_every_panel_has_data(live, store, dashboard):
    document = dashboard.to_json()
    values = {
        "__rate_interval": "30s",
        "__range": "1h",
        "namespace": live.api.namespace,
        "trainingjob": "job",
    }
    values |= {
        each["name"]: each["allValue"] for each in document["templating"]["list"] if "allValue" in each
    }

    def ask(path, **parameters):
        filled = {key: re.sub(r"\$(\w+)", lambda m: values[m[1]], str(it)) for key, it in parameters.items()}
        answer = requests.get(f"{live.stores[store]}/api/v1/{path}", params=filled, timeout=30).json()
        assert answer["status"] == "success", (filled, answer)
        return answer["data"]

    def has_data(target):
        span = {} if target["instant"] else {"start": time.time() - 60, "end": time.time(), "step": 5}
        found = ask("query_range" if span else "query", query=target["expr"], **span)["result"]
        points = [point for series in found for point in series.get("values") or [series["value"]]]
        legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        labelled = all(legend <= series["metric"].keys() for series in found)
        return labelled and any(math.isfinite(float(value)) for _, value in points)

    empty = [target for panel in document["panels"] for target in panel.get("targets", [])]
    assert len(empty) >= 15

    def still_empty():
        empty[:] = [target for target in empty if not has_data(target)]
        return [target["expr"] for target in empty]

    wait_for(still_empty, lambda left: not left, timeout=120, what="every query to return data")
    offered = {"namespace": live.api.namespace, "trainingjob": "job", "worker": "1", "monitor": "fleet"}
    for variable in document["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert offered[label] in ask(f"label/{label}/values", **{"match[]": series})


def test_status_sets_the_layers_side_by_side(live):
    split = re.compile(r"^ +\d +cuda-1 +[\d.]+m?s( +\d+%){4}", re.MULTILINE)
    page = wait_for(lambda: live.admin.run("status", "job"), lambda page: len(split.findall(page)) == 2, 120)
    for pattern in (
        r"^views/job +Running +step \d+, 2 CUDA workers, attempt 1",
        r"^Diagnosis +\w+",
        r"^Goodput +[1-9]\d*%.* training \d",
        r"^ +/code +[\d.]+m?s ",
        r"^Hardware\n.*UTIL.*\n +0 +1 +100% +40% +39.1GiB/79.6GiB +550W +61C$",
        r"ETHERNET +IN NODE.*\n.*2.79GiB / 1.86GiB",
        r"^ +loss [-\d.e]+, gradient norm [-\d.e]+, learning rate 0.002, accuracy 0.5",
        r"\|\*",
    ):
        assert re.search(pattern, page, re.MULTILINE), f"{pattern}\n{page}"
    assert "Could not read" not in page and page.isascii()


def test_an_editor_is_told_what_it_may_not_read(live):
    report = live.editor.json("status", "job")
    assert all(worker["measured"]["losses"] and not worker["gpus"] for worker in report["workers"])
    [unread] = report["unread"]
    assert unread.startswith("GPU readings") and "fleetViewers" in unread


@pytest.mark.long
def test_a_fleet_viewer_sees_the_hardware(live):
    subject = {"kind": "ServiceAccount", "name": "editor", "namespace": live.api.namespace}
    with fleet_viewer(live.api, subject):
        wait_for(lambda: live.editor.json("status", "job")["unread"], lambda unread: not unread)
        assert all(node["powerWatts"] for node in live.editor.json("top")["nodes"])


@pytest.mark.long
def test_watch_redraws_and_gives_the_terminal_back(live):
    with live.editor.on_terminal("status", "job", "--watch") as screen:
        assert re.search("[\u2801-\u28ff]", screen.wait_for("Workload", times=3))
        screen.child.send_signal(signal.SIGINT)
        assert screen.child.wait(30) == 130
        screen.wait_for("\x1b[?1049l")


@pytest.mark.long
def test_logs_are_followed_through_a_restart_and_into_new_pods(live):
    with live.editor.on_terminal("logs", "job", "--follow", "--worker=0") as screen:
        screen.wait_for(GREETING)
        assert "is Running in attempt 2" in live.editor.run("restart", "job", "--wait")
        screen.wait_for("step 10 of attempt 2")
        live.api.evict(pods_of(live.api)[0]["metadata"]["name"])
        seen = screen.wait_for("step 10 of attempt 3")
    assert seen.count(GREETING) == 3 and "\x1b" not in seen
    assert re.search(r"1 +\w+ ago +Requested", live.editor.run("status", "job"))
