"""The operator's /metrics is written in pieces."""

import aiohttp
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily

from dev.host.processes import free_port
from trainwarden.runtime.health import serving


class ManyJobs:
    def collect(self):
        family = CounterMetricFamily("many_jobs", "Two\nlines.", labels=["job"])
        for number in range(4500):
            family.add_metric([str(number)], number)
        return [family]


async def test_a_large_family_reads_as_if_it_had_been_written_at_once():
    port, alone = free_port(), CollectorRegistry()
    alone.register(collector := ManyJobs())
    REGISTRY.register(collector)
    try:
        async with (
            serving(("127.0.0.1", port), live=str, ready=str, more_metrics=lambda: ["", "last 1\n"]),
            aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as reply,
        ):
            assert (await reply.read()).endswith(generate_latest(alone) + b"last 1\n")
    finally:
        REGISTRY.unregister(collector)
