"""`python -m trainwarden.collector`"""

import argparse
import os
import signal

from trainwarden.collector.checkpoints import CheckpointWatcher
from trainwarden.collector.pod import Pod
from trainwarden.collector.service import Service
from trainwarden.protocol import layout


def main() -> None:
    # There is nothing to finish, and a thread stuck on a dead mount would hold up an orderly exit.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    parser = argparse.ArgumentParser(
        prog="python -m trainwarden.collector", description="A training pod's sidecar."
    )
    parser.add_argument("--root", default=str(layout.ROOT), help="where the pod's shared volumes are")
    parser.add_argument("--port", type=int, default=layout.COLLECTOR_PORT)
    parser.add_argument("--checkpoints", help="a folder in which any write counts as progress")
    options = parser.parse_args()

    checkpoints = CheckpointWatcher(options.checkpoints) if options.checkpoints else None
    if checkpoints:
        checkpoints.start()
    pod = Pod(options.root, os.environ.get(layout.POD_UID_VARIABLE, ""), checkpoints)
    Service(pod, options.root, options.port).run()


if __name__ == "__main__":
    main()
