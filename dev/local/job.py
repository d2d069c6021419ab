"""The attempts of one job as local pods that share a checkpoint folder. Its caller plays the operator."""

import contextlib
import itertools
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from dev.host.processes import free_port
from dev.local.pod import LocalPod
from trainwarden.protocol import layout, saving

NAME = "job"


class LocalJob:
    def __init__(self, payload: Path, folder: Path, workers: int = 1) -> None:
        self.folder, self.checkpoints = folder, folder / "checkpoints"
        self.index = self.checkpoints / saving.INDEX_ROOT / NAME
        self.attempt = 0
        self.pods: list[LocalPod] = []
        self._payload, self._workers = payload, workers
        self._run = f"{int(time.time()) - 1}-0b1c2d3e"
        self._placements = itertools.count(1000)
        self._stack = contextlib.ExitStack()

    def start(
        self, *command: str | Path, env: Mapping[str, str] | None = None, options: Sequence[str] = ()
    ) -> list[LocalPod]:
        """The next attempt, in new pods."""
        self.attempt += 1
        placed, port = next(self._placements), free_port()
        self.pods = []
        for worker in range(self._workers):
            root, fence = (
                self.folder / f"pod-{self.attempt}-{worker}",
                [f"--job={NAME}", f"--placed={placed}"],
            )
            pod = self._stack.enter_context(LocalPod(self._payload, root, self.checkpoints, fence))
            pod.share_token()
            pod.start_collector()
            variables: dict[str, object] = {
                layout.ATTEMPT_VARIABLE: self.attempt,
                **pod.saving_variables(NAME, self._run),
                saving.PLACED_VARIABLE: placed,
                "HOME": root,
                "OMP_NUM_THREADS": 1,
                "HF_HUB_OFFLINE": 1,
            }
            if self._workers > 1:
                variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
                variables |= {
                    "WORLD_SIZE": self._workers,
                    "RANK": worker,
                    "NODE_RANK": worker,
                    "LOCAL_RANK": 0,
                }
            settings = {name: str(value) for name, value in variables.items()} | dict(env or {})
            pod.start(*command, env=settings, options=["--hold=0", *options])
            self.pods.append(pod)
        return self.pods

    def exit_codes(self) -> list[int]:
        return [pod.exit_code() for pod in self.pods]

    def logs(self) -> str:
        return "\n".join(pod.stdout() + pod.stderr() for pod in self.pods)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
