"""What `make demo` shows."""

import re

from dev.cluster.api import condition
from dev.demo.story import Narrator, Story


def test_a_hung_job_resumes_and_the_idle_node_goes_off_and_comes_back(
    cluster, api, operator, prometheus, power
):
    seen = Story(cluster, api, prometheus, power, Narrator()).tell()

    epochs = re.findall(r"epoch (\d+)/10 loss (\S+)", "\n".join(seen.training_log))
    assert [int(epoch) for epoch, _ in epochs] == list(range(1, 11))
    assert float(epochs[-1][1]) < float(epochs[0][1]) / 10
    assert seen.training_log.count("resumed after epoch 5") == 2

    assert seen.utilization_while_hung == [100, 100]
    status = seen.first_job["status"]
    assert status["accelerator"]["vendor"] == "CUDA"
    [stall] = status["history"]
    assert (stall["reason"], stall["worker"]) == ("Stalled", 1)
    assert re.search(r"/data/train.py:\d+ in hang", stall["message"])

    [eviction] = seen.evicted_job["status"]["history"]
    assert (eviction["reason"], eviction["redoneSeconds"]) == ("Disrupted", 0)
    assert f"of step {eviction['step']}," in condition(seen.evicted_job, "Resumed")["message"]
    assert re.findall(r"saved step (\d+)", seen.evicted_log)[1:] == [str(eviction["step"])]

    assert seen.web_nodes == ["rocm-1", "cuda-1"]
    assert seen.node_while_off["spec"]["unschedulable"]
    assert [(call["action"], call["node"]) for call in power.calls] == [
        ("PowerOff", "rocm-1"),
        ("PowerOn", "rocm-1"),
    ]
    status = seen.second_job["status"]
    assert (status["accelerator"]["vendor"], status["attempt"]) == ("ROCm", 1)
    assert condition(seen.second_job, "Complete")["status"] == "True"
