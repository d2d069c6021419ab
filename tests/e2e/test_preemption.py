"""examples/priorities does what its README says, with real kubelets."""

import re

from dev.cluster.priorities import priority_classes
from dev.host.waiting import wait_for
from dev.toolchain import images
from tests.support.examples import shipped
from tests.support.jobs import in_phase, message_of, name_of, pods_of, status_when
from tests.support.preemption import was_preempted_once
from tests.support.views.user import User


def test_a_preempted_job_saves_waits_and_resumes_from_that_step(api, cluster, operator, tmp_path):
    def submit(name, changes):
        [job] = shipped(f"priorities/{name}.yaml", {"python:3.13-slim": images.BASE, **changes})
        return api.apply(job)

    user = User.of(api, tmp_path)
    cluster.cuda.advertise(8)
    with priority_classes(api, *shipped("priorities/classes.yaml")):
        victim = submit("background", {})
        api.kubectl("wait", "trainingjob/background", "--for=condition=Progressing", "--timeout=3m")
        submit(
            "urgent", {"- sleep\n    - '30'": "- sh\n    - -c\n    - until rm /tmp/end; do sleep 0.2; done"}
        )
        assert in_phase(api, "Running", "urgent")["preemption"]["victims"] == [victim["metadata"]["uid"]]
        assert "TrainingJob urgent" in was_preempted_once(api, "background")
        message_of(api, "Scheduled", "InsufficientGPUs", "background")
        assert re.search(r"background +\w+ +InsufficientGPUs +training-background +1 ", user.run("status"))
        assert re.search(r"Preemption +\w+ ago: .*background", user.run("status", "urgent"))
        wait_for(lambda: api.list("Secret", labels="trainwarden.dev/job=background"))
        [saved] = re.findall(r"saved step ([1-9]\d*)", user.run("logs", "background", "--previous"))

        api.kubectl("exec", name_of(pods_of(api, "urgent")[0]), "--", "touch", "/tmp/end")
        assert in_phase(api, "Succeeded", "urgent")["placements"] == 1
        message_of(api, "Resumed", "Resumed", "background", f"step {saved},", timeout=120)
    assert f"began at step {saved}\n" in user.run("logs", "background")
    status = status_when(api, lambda status: status["progress"]["step"] > int(saved), "background")
    assert (status["attempt"], status["restarts"], status["goodput"]["redoneSeconds"]) == (2, 0, 0)
