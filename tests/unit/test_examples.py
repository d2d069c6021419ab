"""What can be told about examples/ without a cluster."""

from tests.support.examples import EXAMPLES, jobs_made_from, named, shipped


def test_the_queue_covers_all_that_its_jobs_ask_for_and_holds_one_at_a_time():
    queues = shipped("kueue/queue.yaml")
    first, second = jobs_made_from(shipped("kueue/jobs.yaml"))
    for job in (first, second):
        local = named(queues, "LocalQueue", job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"])
        [group] = named(queues, "ClusterQueue", local["spec"]["clusterQueue"])["spec"]["resourceGroups"]
        [flavor] = group["flavors"]
        assert named(queues, "ResourceFlavor", flavor["name"])
        quotas = {each["name"]: each["nominalQuota"] for each in flavor["resources"]}
        pod = job["spec"]["template"]["spec"]
        amounts = [each["resources"].values() for each in pod["initContainers"] + pod["containers"]]
        asked = {name for container in amounts for amount in container for name in amount}
        assert asked == set(quotas) == set(group["coveredResources"])
        gpus = pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
        assert quotas["nvidia.com/gpu"] == gpus * job["spec"]["parallelism"]


def test_the_index_names_every_example():
    index = (EXAMPLES / "README.md").read_text()
    folders = [path.name for path in EXAMPLES.iterdir() if path.is_dir()]
    assert [name for name in folders if f"]({name}/" not in index] == []
