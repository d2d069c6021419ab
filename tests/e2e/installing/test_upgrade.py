"""A job trains on while its operator is upgraded, uninstalled and installed again."""

import re
import shutil

import pytest

from dev.cluster.api import condition
from dev.cluster.operators import CHART, NAME, restricted_namespace
from dev.host.waiting import wait_for
from dev.toolchain import images
from tests.support.jobs import in_phase, name_of, pods_of, reasons, status_when
from tests.support.ways_in import first_job, helm, install

pytestmark = pytest.mark.long

DEFINITION = "trainingjobs.trainwarden.dev"
UNTIL_TOLD = """
import itertools, os, time
for step in itertools.count(1):
    if os.path.exists("/checkpoints/enough"):
        break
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


@pytest.mark.parametrize("program", ["helm", "helm@4"])
def test_a_job_trains_on_through_upgrade_and_uninstall(api, cluster, operator, program, tmp_path):
    newer = f"{images.OPERATOR}-newer"  # to the operator, another image
    cluster.tag(images.OPERATOR, newer)
    install(api, program=program)
    api.apply(restricted_namespace(api.namespace))
    api.apply(first_job(command=["python", "-c", UNTIL_TOLD]))
    in_phase(api, "Running", "first")
    [pod] = pods_of(api, "first")

    def steps():
        return [int(line) for line in api.logs(name_of(pod), "trainer").splitlines() if line.isdigit()]

    def trains_on():
        before = len(steps())
        seen = wait_for(steps, lambda seen: len(seen) > before + 2)
        assert seen == list(range(1, len(seen) + 1))
        assert [each["metadata"]["uid"] for each in pods_of(api, "first")] == [pod["metadata"]["uid"]]

    [old] = operator.api.list("Pod")
    install(api, program=program, image=newer, chart=with_another_short_name(tmp_path))
    wait_for(lambda: not operator.api.get("Pod", name_of(old)), what="the old operator to go")
    assert api.get("CustomResourceDefinition", DEFINITION)["spec"]["names"]["shortNames"] == ["newer"]
    edited = api.patch("TrainingJob", "first", {"spec": {"maxRunTime": "1h"}})["metadata"]["generation"]
    status = status_when(api, lambda status: status["observedGeneration"] == edited, "first")
    assert (status["phase"], status["attempt"]) == ("Running", 1)
    assert condition({"status": status}, "SpecApplied").get("status") != "False"
    trains_on()

    helm(api, "uninstall", NAME, program=program)
    wait_for(lambda: not operator.api.list("Pod"), what="the operator to go")
    trains_on()
    (cluster.folder(api, "first-checkpoints") / "enough").touch()
    api.wait("Pod", name_of(pod), lambda now: now["status"]["phase"] == "Succeeded")

    install(api, program=program)
    status = in_phase(api, "Succeeded", "first")
    assert (status["attempt"], reasons(status)) == (1, [])
