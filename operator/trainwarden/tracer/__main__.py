"""`python -m trainwarden.tracer`: what the chart's DaemonSet runs."""

import asyncio
import logging
import signal
import sys
from pathlib import Path

import click

from trainwarden.clients.kube import Kube
from trainwarden.tracer.agent import Agent


@click.command()
@click.option("--node", required=True, help="The name of this node.")
@click.option("--watch-namespace", "namespaces", multiple=True, help="Trace only there; may be repeated.")
@click.option("--programs", type=Path, default="/opt/trainwarden/trace.bpf.o", help="The compiled programs.")
@click.option("--ready-file", type=Path, default="/tmp/ready", help="Created once it can trace.")
def main(node: str, namespaces: tuple[str, ...], programs: Path, ready_file: Path) -> None:
    """Trace the workers on this node, when `kubectl trainwarden trace` asks."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    ready_file.unlink(missing_ok=True)  # it outlives a restart of the container

    async def serve() -> None:
        async with await Kube.connect() as kube:
            await Agent(kube, programs, node, namespaces).run(on_ready=ready_file.touch)

    asyncio.run(serve())


if __name__ == "__main__":
    main()
