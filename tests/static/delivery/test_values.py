"""What the chart makes of values, good and bad, under Helm 3 and 4."""

import json
import re

import pytest
import yaml

from dev import SetupError
from dev.cluster.operators import CHART
from dev.host.processes import run
from dev.toolchain import builder, tools
from dev.tracing import CAPABILITIES
from trainwarden.cli.run import run as run_command
from trainwarden.protocol.layout import COLLECTOR_PORT
from trainwarden.tracer.__main__ import main as tracer_command

both_helms = pytest.mark.parametrize("helm", ["helm", "helm@4"])


@pytest.fixture
def render(tmp_path):
    (tmp_path / "small.yaml").write_text("{crds: {enabled: false}, dashboards: {enabled: false}}")

    def render(values, helm="helm"):
        (tmp_path / "values.yaml").write_text(values if isinstance(values, str) else json.dumps(values))
        files = [f"--values={tmp_path}/{name}.yaml" for name in ("small", "values")]
        command = ["template", "release", CHART, "--namespace=ops", *files]
        return [each for each in yaml.safe_load_all(run([tools.program(helm), *command])) if each]

    return render


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def container(objects):
    return of_kind(objects, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0]


def rights(roles):
    return {
        (verb, name)
        for role in roles
        for rule in role["rules"]
        for name in rule["resources"]
        for verb in rule["verbs"]
    }


@both_helms
@pytest.mark.parametrize("values", sorted(CHART.glob("values*.yaml")), ids=lambda path: path.stem)
def test_each_values_file_passes_lint(helm, values):
    assert "0 chart(s) failed" in run([tools.program(helm), "lint", "--strict", CHART, f"--values={values}"])


@both_helms
@pytest.mark.parametrize(
    ("values", "named"),
    [
        ("replicaCount: 2", "replicaCount"),
        ("image: {repo: example.com/a}", "repo"),
        ("image: {repository: 'example.com/a:1'}", "repository"),
        ("image: {tag: 1.10}", "tag"),
        ("crds: {enabled: 'false'}", "enabled"),
        ("watchNamespaces: team", "watchNamespaces"),
        ("watchNamespaces: ['a,b']", "watchNamespaces"),
        ("resources: {limit: {memory: 1Gi}}", "limit"),
        ("networkPolicy: {metricsFrom: [{podSelecter: {}}]}", "podSelecter"),
        ("logFormat: logfmt", "logFormat"),
    ],
)
def test_a_wrong_value_is_refused_by_name(render, helm, values, named):
    with pytest.raises(SetupError, match=f"(?s)specifications of the schema.*{named}"):
        render(values, helm)


@both_helms
@pytest.mark.parametrize("tag", ["20261225", "v2", "'1.10'"])
def test_the_image_is_named_as_written(render, helm, tag):
    operator = container(
        render(f"\ufeffimage:\r\n  repository: example.com:5000/a\r\n  tag: {tag}\r\n", helm)
    )
    image = "example.com:5000/a:" + tag.strip("'")
    assert operator["image"] == image and f"--image={image}" in operator["args"]


def test_the_operator_understands_its_arguments(render):
    values = {"watchNamespaces": ["a", "b"], "logFormat": "json", "runtimeClass": {"cuda": "nvidia"}}
    _, *arguments = container(render(values))["args"]
    options = run_command.make_context("run", arguments).params
    assert options["job_namespaces"] == ("a", "b")
    assert (options["log_format"], options["cuda_runtime_class"]) == ("json", "nvidia")


def test_values_from_before_these_settings_still_render(render):
    """As `helm upgrade --reuse-values` passes them."""
    absent = dict.fromkeys(["podDisruptionBudget", "networkPolicy", "watchNamespaces", "logFormat"])
    assert container(render(absent)) == container(render({}))


def test_watching_some_namespaces_moves_the_job_rights_there(render):
    def job_roles(values, kind):
        return [
            each for each in of_kind(render(values), kind) if each["metadata"]["name"] == "trainwarden-jobs"
        ]

    values = {"watchNamespaces": ["a", "123"]}
    everywhere, roles = rights(job_roles(values, "ClusterRole")), job_roles(values, "Role")
    dra = ("resourceslices", "deviceclasses", "resourceclaims", "devicetaintrules")
    seeing = {
        (verb, name)
        for verb in ("list", "watch")
        for name in ("nodes", "pods", "persistentvolumes", "priorityclasses", *dra)
    }
    assert everywhere == {*seeing, ("create", "events")}
    assert [role["metadata"]["namespace"] for role in roles] == ["a", "123"]
    assert everywhere | rights(roles[:1]) == rights(job_roles({}, "ClusterRole"))


def test_only_several_replicas_get_a_disruption_budget(render):
    assert not of_kind(render({}), "PodDisruptionBudget")
    assert not of_kind(
        render({"replicas": 2, "podDisruptionBudget": {"enabled": False}}), "PodDisruptionBudget"
    )
    assert of_kind(render({"replicas": 2}), "PodDisruptionBudget")


def test_the_network_policy_keeps_the_ways_to_and_from_training_pods_open(render):
    assert not of_kind(render({}), "NetworkPolicy")
    [policy] = of_kind(render({"networkPolicy": {"enabled": True}}), "NetworkPolicy")
    assert policy["spec"]["policyTypes"] == ["Ingress"] and "from" not in policy["spec"]["ingress"][1]

    peers, rule = [{"ipBlock": {"cidr": "10.0.0.0/28"}}], {"ports": [{"port": 443}]}
    objects = render({"networkPolicy": {"enabled": True, "metricsFrom": peers, "egress": [rule]}})
    spec, port = of_kind(objects, "NetworkPolicy")[0]["spec"], container(objects)["ports"][0]["containerPort"]
    (news, metrics), (_, collectors, given) = spec["ingress"], spec["egress"]
    assert spec["policyTypes"] == ["Ingress", "Egress"] and given == rule
    assert metrics == {"ports": [{"protocol": "TCP", "port": port}], "from": peers}
    assert news["ports"] == [{"protocol": "UDP", "port": port}]
    assert collectors == {"ports": [{"protocol": "TCP", "port": COLLECTOR_PORT}], "to": news["from"]}


@both_helms
def test_the_tracer_is_off_by_default_and_changes_nothing_else(render, helm):
    others = {"networkPolicy": {"enabled": True}, "fleetViewers": [{"kind": "Group", "name": "all"}]}
    off, on = render(others, helm), render(others | {"tracer": {"enabled": True}}, helm)
    assert "tracer" not in json.dumps(off) and off == render(others | {"tracer": None}, helm)
    assert [each for each in on if "tracer" not in each["metadata"]["name"]] == off
    assert of_kind(on, "DaemonSet")[0]["metadata"]["namespace"] == "trainwarden-tracer"


def test_the_tracer_has_only_the_documented_rights(render):
    image = {"repository": "example.com:5000/a", "tag": 20261225}
    objects = render({"tracer": {"enabled": True}, "image": image, "watchNamespaces": ["a", "123"]})
    own = [each for each in objects if each["metadata"]["name"] == "trainwarden-tracer"]
    assert rights(of_kind(own, "ClusterRole")) == {("list", "pods"), ("watch", "pods"), ("create", "events")}
    assert [each["metadata"].get("namespace") for each in own if "Binding" in each["kind"]] == ["a", "123"]
    pod = of_kind(own, "DaemonSet")[0]["spec"]["template"]["spec"]
    [tracer] = pod["containers"]
    assert (
        tracer["image"]
        == builder.tracer_image("example.com:5000/a:20261225")
        == "example.com:5000/a-tracer:20261225"
    )
    assert tracer["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": list(CAPABILITIES)}
    assert not re.search("hostPath|hostNetwork|privileged|ports", json.dumps(pod))
    assert tracer_command.make_context("tracer", tracer["args"]).params["namespaces"] == ("a", "123")
