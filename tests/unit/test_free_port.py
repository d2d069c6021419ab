import sys

from dev.host.processes import in_parallel, run


def test_test_runs_side_by_side_never_get_the_same_port():
    source = "from dev.host.processes import free_port; print(*(free_port() for _ in range(200)))"
    ports = []
    in_parallel(lambda _: ports.extend(run([sys.executable, "-c", source]).split()), range(3))
    assert len(set(ports)) == 600
