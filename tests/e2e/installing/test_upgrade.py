"""A job trains on while its operator is upgraded, uninstalled and installed again."""

import re
import shutil

import pytest

from dev.cluster.api import condition
from dev.cluster.operators import CHART, NAME, restricted_namespace
from dev.host.waiting import wait_for
from dev.toolchain import history, images
from tests.support.installing import first_job, helm, install
from tests.support.jobs import in_phase, name_of, pods_of, reasons, status_when

pytestmark = pytest.mark.long

DEFINITION = "trainingjobs.trainwarden.dev"
TRAIN_UNTIL_FILE = """
import itertools, os, time
for step in itertools.count(1):
    if os.path.exists("/checkpoints/enough"):
        break
    with open(os.environ["TRAINWARDEN_PROGRESS"], "a") as progress:
        print('{"step": %d}' % step, file=progress)
    print(step, flush=True)
    time.sleep(0.2)
"""
# The first attempt hangs once the file is there. The second ends after 5 steps.
HANG_ON_REQUEST = """
import itertools, os, threading, time
is_first = os.environ["TRAINWARDEN_ATTEMPT"] == "1"
def hang():
    threading.Event().wait()
for step in itertools.count(1) if is_first else range(1, 6):
    if is_first and os.path.exists("/checkpoints/hang"):
        hang()
    with open(os.environ["TRAINWARDEN_PROGRESS"], "a") as progress:
        print('{"step": %d}' % step, file=progress)
    print(step, flush=True)
    time.sleep(0.2)
"""


def with_another_short_name(folder):
    """A chart whose CRD differs."""
    chart = shutil.copytree(CHART, folder / NAME)
    definition = chart / "templates/crds/trainingjobs.yaml"
    definition.write_text(re.sub(r"(shortNames:\W+)tj", r"\1newer", definition.read_text()))
    return chart


def assert_trains_on(api, pods):
    """The job has these same pods, and their trainers take further steps without having started again."""

    def steps(pod):
        return [int(line) for line in api.logs(name_of(pod), "trainer").splitlines() if line.isdigit()]

    for pod in pods:
        enough = len(steps(pod)) + 3
        seen = wait_for(lambda pod=pod: steps(pod), lambda seen, enough=enough: len(seen) >= enough)
        assert seen == list(range(1, len(seen) + 1))
    assert uids(pods_of(api, "first")) == uids(pods)


def uids(pods):
    return [pod["metadata"]["uid"] for pod in pods]


@pytest.mark.parametrize("program", ["helm", "helm@4"])
def test_a_job_trains_on_through_upgrade_and_uninstall(api, cluster, operator, program, tmp_path):
    newer = f"{images.OPERATOR}-newer"  # to the operator, another image
    cluster.tag(images.OPERATOR, newer)
    install(api, program=program)
    api.apply(restricted_namespace(api.namespace))
    api.apply(first_job(command=["python", "-c", TRAIN_UNTIL_FILE]))
    in_phase(api, "Running", "first")
    [pod] = pods_of(api, "first")

    [old] = operator.api.list("Pod")
    install(api, program=program, image=newer, chart=with_another_short_name(tmp_path))
    wait_for(lambda: not operator.api.get("Pod", name_of(old)), what="the old operator to go")
    assert api.get("CustomResourceDefinition", DEFINITION)["spec"]["names"]["shortNames"] == ["newer"]
    edited = api.patch("TrainingJob", "first", {"spec": {"maxRunTime": "1h"}})["metadata"]["generation"]
    status = status_when(api, lambda status: status["observedGeneration"] == edited, "first")
    assert (status["phase"], status["attempt"]) == ("Running", 1)
    assert condition({"status": status}, "SpecApplied").get("status") != "False"
    assert_trains_on(api, [pod])

    helm(api, "uninstall", NAME, program=program)
    wait_for(lambda: not operator.api.list("Pod"), what="the operator to go")
    assert_trains_on(api, [pod])
    (cluster.folder(api, "first-checkpoints") / "enough").touch()
    api.wait("Pod", name_of(pod), lambda now: now["status"]["phase"] == "Succeeded")

    install(api, program=program)
    status = in_phase(api, "Succeeded", "first")
    assert (status["attempt"], reasons(status)) == (1, [])


@pytest.fixture
def previous_chart(shared_cluster, cluster):
    """The chart of the previous release, with that release's image on the nodes."""
    with shared_cluster.uncaptured():
        cluster.load(images.PREVIOUS_OPERATOR)
        return history.previous_release() / "charts" / NAME


def test_a_job_of_the_previous_release_keeps_its_pods_and_is_still_healed(
    api, cluster, operator, previous_chart
):
    install(api, chart=previous_chart, image=images.PREVIOUS_OPERATOR)
    api.apply(restricted_namespace(api.namespace))
    api.apply(first_job(command=["python", "-c", HANG_ON_REQUEST], workers=2, stall={"timeout": "15s"}))
    before = status_when(api, lambda status: status["progress"]["step"], "first")
    pods = pods_of(api, "first")
    assert [pod["spec"]["initContainers"][0]["image"] for pod in pods] == [images.PREVIOUS_OPERATOR] * 2

    [old] = operator.api.list("Pod")
    install(api)
    wait_for(lambda: not operator.api.get("Pod", name_of(old)), what="the old operator to go")
    [new] = operator.api.list("Pod")
    assert new["spec"]["containers"][0]["image"] == images.OPERATOR
    # Only the new operator is left to observe this edit.
    edited = api.patch("TrainingJob", "first", {"spec": {"maxRunTime": "1h"}})["metadata"]["generation"]
    status = status_when(api, lambda status: status["observedGeneration"] == edited, "first")
    assert (status["phase"], status["attempt"], status["startTime"]) == ("Running", 1, before["startTime"])
    assert condition({"status": status}, "SpecApplied").get("status") != "False"
    assert_trains_on(api, pods)

    (cluster.folder(api, "first-checkpoints") / "hang").touch()
    status = in_phase(api, "Succeeded", "first", timeout=180)
    assert (status["attempt"], reasons(status)) == (2, ["Stalled"])
    assert "in hang" in status["history"][0]["message"], "the old pods' stacks were not read"
    assert uids(pods_of(api, "first")) == uids(pods)
    assert "Traceback" not in operator.log()
