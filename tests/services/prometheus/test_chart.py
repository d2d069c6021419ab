"""What the chart renders for monitoring and for users."""

import json
import re

import yaml

from dev.cluster.operators import CHART
from dev.generate.fleet_dashboard import FLEET
from dev.generate.job_dashboard import JOB
from dev.host.processes import run
from dev.toolchain import tools
from tests.support.views import servers
from trainwarden.cli.plugin.doctor.rbac import OPERATOR_NEEDS


def rendered(*settings):
    flags = [f"--set={setting}" for setting in ("crds.enabled=false", *settings)]
    text = run([tools.program("helm"), "template", "release", CHART, "--namespace=ops", *flags])
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def test_by_default_it_needs_no_crds_of_others_and_has_the_dashboards():
    objects = rendered()
    assert not [each for each in objects.values() if "coreos" in each["apiVersion"]]
    for dashboard in (JOB, FLEET):
        config_map = objects["ConfigMap", f"{dashboard.uid}-dashboard"]
        assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
        assert json.loads(config_map["data"][f"{dashboard.uid}.json"]) == dashboard.to_json()


def test_its_rules_and_relabelling_are_those_of_the_plain_files():
    on = [
        f"{part}.{it}"
        for part in ("podMonitors", "prometheusRule")
        for it in ("enabled=true", "labels.release=7")
    ]
    objects = rendered(*on)
    assert objects["PrometheusRule", "trainwarden"]["spec"] == servers.example("rules.yaml")
    added = [each for each in objects.values() if "coreos" in each["apiVersion"]]
    assert [each["metadata"]["labels"]["release"] for each in added] == ["7"] * 3

    operator = objects["PodMonitor", "trainwarden-operator"]["spec"]
    pod = objects["Deployment", "trainwarden"]["spec"]["template"]
    assert operator["selector"]["matchLabels"] == pod["metadata"]["labels"]
    [endpoint] = operator["podMetricsEndpoints"]
    assert endpoint["honorLabels"] and endpoint["port"] == pod["spec"]["containers"][0]["ports"][0]["name"]

    [endpoint] = objects["PodMonitor", "trainwarden-workers"]["spec"]["podMetricsEndpoints"]
    plain = servers.example("prometheus.yaml")["scrape_configs"][1]
    assert "honorLabels" not in endpoint and "honor_labels" not in plain
    for ours, theirs in (("relabelings", "relabel_configs"), ("metricRelabelings", "metric_relabel_configs")):
        snake = json.loads(json.dumps(endpoint[ours]).replace("Label", "_label"))
        assert snake and snake == plain[theirs][-len(snake) :]


def test_variables_reach_the_operator():
    deployment = rendered("env[0].name=A", "env[0].value=b")["Deployment", "trainwarden"]
    assert deployment["spec"]["template"]["spec"]["containers"][0]["env"] == [{"name": "A", "value": "b"}]


def test_no_two_panels_overlap():
    for dashboard in (JOB, FLEET):
        places = [panel["gridPos"] for panel in dashboard.to_json()["panels"]]
        cells = [(at["x"] + x, at["y"] + y) for at in places for x in range(at["w"]) for y in range(at["h"])]
        assert len(cells) == len(set(cells)) == 24 * (max(y for _, y in cells) + 1)


def test_doctor_asks_about_every_right_that_jobs_need():
    rules = rendered()["ClusterRole", "trainwarden-jobs"]["rules"]
    granted = {(verb, name) for rule in rules for name in rule["resources"] for verb in rule["verbs"]}
    asked = {
        (verb, re.sub(r"\.[\w.]+", "", target))
        for verbs, targets in OPERATOR_NEEDS
        for target in targets.split()
        for verb in verbs.split()
    }
    assert granted <= asked
