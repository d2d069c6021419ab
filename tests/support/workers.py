"""Plays the kubelet's part for pods on stand-in nodes."""

from tests.support.jobs import bound_pods, in_phase, name_of, training_job


def plain_job(name="job", *, pod=None, **spec):
    """With no collector to ask, and pods that go at once when deleted."""
    template = {"spec": {"terminationGracePeriodSeconds": 0, **(pod or {})}}
    spec = {"collector": {"enabled": False}, "template": template, **spec}
    return training_job(name, **{field: value for field, value in spec.items() if value is not None})


def set_trainer(api, pod, phase, state, **more):
    trainer = {
        "name": "trainer",
        "state": state,
        "ready": False,
        "restartCount": 0,
        "image": "x",
        "imageID": "x",
    }
    api.patch(
        "Pod", name_of(pod), {"status": {"phase": phase, "containerStatuses": [trainer], **more}}, "status"
    )


def run(api, count=1, name="job", of_job=None):
    pods = bound_pods(api, count, name, of_job)
    for pod in pods:
        set_trainer(api, pod, "Running", {"running": {}})
    in_phase(api, "Running", name)
    return pods


def end(api, pod, code=0, reason="Error", **more):
    state = {"terminated": {"exitCode": code, "reason": reason}}
    set_trainer(api, pod, "Failed" if code else "Succeeded", state, **more)


def succeed(api, count=1, name="job", of_job=None):
    for pod in run(api, count, name, of_job):
        end(api, pod)
    return in_phase(api, "Succeeded", name)


def claim(name, mode="ReadWriteMany", **spec):
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name},
        "spec": {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}, **spec},
    }


def serve_claim(api, name, mode="ReadWriteMany", **spec):
    volume = {
        "accessModes": [mode],
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": "/nowhere"},
        "claimRef": {"namespace": api.namespace, "name": name},
        **spec,
    }
    metadata = {"name": f"{api.namespace}-{name}"}
    api.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": volume})
    # Otherwise the volume controller would look at the claim again only after 15 s.
    api.wait("PersistentVolume", metadata["name"], lambda volume: volume["status"]["phase"] != "Pending")
    api.wait("PersistentVolumeClaim", name)
    api.patch("PersistentVolumeClaim", name, {"metadata": {"annotations": {"served": "yes"}}})


def volume_in_zone(api, name, zone):
    """A bound claim that only nodes with the label `zone` can mount."""
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}]
    api.apply(claim(name))
    serve_claim(api, name, nodeAffinity={"required": {"nodeSelectorTerms": terms}})
    api.wait("PersistentVolumeClaim", name, lambda claim: claim["status"]["phase"] == "Bound")
