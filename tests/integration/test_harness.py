"""The stand-ins that other tests lean on do what they say."""

from dev.host.waiting import wait_for


def test_prometheus_sees_a_held_gpu_as_busy_and_the_rest_as_idle(api, control_plane, gpus, prometheus):
    control_plane.add_node("nvidia", "CUDA", gpus=2)
    control_plane.add_node("amd", "ROCm", gpus=1)
    container = {"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    api.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [container]}}
    )
    api.wait("Pod", "p", lambda pod: pod["spec"]["nodeName"] == "nvidia")
    api.patch("Pod", "p", {"status": {"phase": "Running"}}, "status")

    def readings():
        series = prometheus.query('{__name__=~"DCGM_FI_DEV_GPU_UTIL|gpu_gfx_activity"}')
        return sorted((each["metric"]["instance"], each["value"][1]) for each in series)

    wait_for(readings, [("amd:9400", "0"), ("nvidia:9400", "0"), ("nvidia:9400", "100")].__eq__)
    gpus.hide("nvidia")
    gpus.set("amd", utilization=40)
    wait_for(readings, [("amd:9400", "40")].__eq__)


def test_prometheus_sees_what_is_pushed(prometheus, pushgateway):
    pushgateway.push("training", "train_step 7")
    assert wait_for(lambda: prometheus.query('train_step{job="training"}'))[0]["value"][1] == "7"
