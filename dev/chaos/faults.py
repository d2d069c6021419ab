"""The faults. Each returns whether it found a target."""

import contextlib
import functools
import time
from collections.abc import Callable
from concurrent.futures import Future
from random import Random

from dev import SetupError
from dev.chaos.proxy import LOST, FaultyProxy
from dev.chaos.replicas import Replicas
from dev.chaos.workload import Workload
from dev.cluster.api import Api
from dev.cluster.base import Cluster
from dev.cluster.monitoring import Prometheus
from dev.host.processes import in_background
from dev.host.waiting import wait_for
from trainwarden.api.names import JOB_LABEL


class FaultInjector:
    def __init__(
        self,
        cluster: Cluster,
        api: Api,
        proxy: FaultyProxy,
        replicas: Replicas,
        workload: Workload,
        prometheus: Prometheus,
        rng: Random,
    ) -> None:
        self.takeovers: list[float] = []
        self._cluster, self._api, self._proxy, self._replicas = cluster, api, proxy, replicas
        self._workload, self._prometheus, self._rng = workload, prometheus, rng
        self._ongoing: dict[str, Future[None]] = {}
        # With how often each is drawn. Those that stop all work for long are rare.
        self.kinds: dict[str, tuple[int, Callable[[], bool]]] = {
            "kill the leader": (2, functools.partial(self._force_failover, "KILL")),
            "freeze the leader": (1, functools.partial(self._force_failover, "STOP")),
            "pause the leader": (2, self._pause_leader),
            "restart the API server": (1, self._restart_api_server),
            "cut the watches": (8, self._cut_watches),
            "stall a watch": (4, self._stall_watch),
            "delete during a gap": (5, self._delete_during_gap),
            "rotate the token": (4, self._rotate_token),
            **{f"reply {code}": (8, functools.partial(self._fail_write, code)) for code in (409, 429, 500)},
            "lose a reply": (14, functools.partial(self._fail_write, LOST)),
            "stop Prometheus": (3, self._stop_prometheus),
            "kill a collector": (4, self._kill_collector),
            "kill a pod": (4, self._kill_pod),
            "submit a preemptor": (4, workload.submit_preemptor),
            "kill a kubelet": (1, self._kill_kubelet),
        }

    def wait_for_all_to_end(self) -> None:
        for outcome in self._ongoing.values():
            outcome.result(120)

    def _for_a_while(
        self, name: str, seconds: float, begin: Callable[[], object], end: Callable[[], object]
    ) -> bool:
        """Other faults go on meanwhile."""

        def end_later() -> None:
            time.sleep(seconds)
            end()

        if earlier := self._ongoing.get(name):
            if not earlier.done():
                return False
            earlier.result()
        begin()
        self._ongoing[name] = in_background(end_later)
        return True

    def _force_failover(self, signal: str) -> bool:
        """A leader that got SIGSTOP is resumed once its successor leads."""
        self.wait_for_all_to_end()
        has_standby = self._replicas.are_ready()
        if not (process := self._replicas.leader()):
            return False
        leader, began = self._proxy.leader, time.monotonic()
        self._cluster.cuda.signal(signal, process)

        def has_successor() -> bool:
            self._replicas.replace_ended()
            return self._proxy.leader != leader

        wait_for(has_successor, timeout=120)
        if has_standby:
            self.takeovers.append(time.monotonic() - began)
        if signal == "STOP":
            self._signal_if_alive("CONT", process)
        return True

    def _pause_leader(self) -> bool:
        if not (process := self._replicas.leader()):
            return False
        seconds = self._rng.choice([4, 12])  # within its Lease, and about as long
        stop, resume = (functools.partial(self._signal_if_alive, each, process) for each in ("STOP", "CONT"))
        return self._for_a_while("pause", seconds, stop, resume)

    def _signal_if_alive(self, signal: str, process: str) -> None:
        with contextlib.suppress(SetupError):
            self._cluster.cuda.signal(signal, process)

    def _restart_api_server(self) -> bool:
        self._cluster.restart_api_server()
        return True

    def _cut_watches(self) -> bool:
        self._proxy.cut_watches()
        return True

    def _stall_watch(self) -> bool:
        self._proxy.stall_watches(self._rng.choice(["pods", "jobs", "trainingjobs", "nodes", "services"]))
        return True

    def _delete_during_gap(self) -> bool:
        kind = self._rng.choice(["TrainingJob", "Job", "Service", "Pod"])
        if not (name := self._any(kind)):
            return False
        with self._proxy.gap():
            if kind == "TrainingJob":
                self._workload.deleted.add(name)
            self._api.delete(kind, name)
            with contextlib.suppress(TimeoutError):
                wait_for(lambda: not self._api.get(kind, name), timeout=5)
        return True

    def _rotate_token(self) -> bool:
        self._replicas.rotate_token()
        return True

    def _fail_write(self, status: int) -> bool:
        fault = self._proxy.spoil_next_write(status, of_lease=self._rng.random() < 0.1)
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: fault.has_happened, timeout=3)
        return fault.has_happened

    def _stop_prometheus(self) -> bool:
        seconds = self._rng.choice([3, 10])
        return self._for_a_while("prometheus", seconds, self._prometheus.kill, self._prometheus.start)

    def _kill_collector(self) -> bool:
        nodes = [node for node in self._cluster.nodes.values() if node.on]
        with contextlib.suppress(SetupError):  # the pod has ended, or the node is being turned off
            if found := [(node, pid) for node in nodes for pid in node.processes("-m trainwarden.collector")]:
                node, process = self._rng.choice(found)
                node.signal("KILL", process)
                return True
        return False

    def _kill_pod(self) -> bool:
        if name := self._any("Pod"):
            self._api.delete("Pod", name)
        return bool(name)

    def _kill_kubelet(self) -> bool:
        self._cluster.cuda.restart_kubelet()
        return True

    def _any(self, kind: str) -> str | None:
        """Of a job that has yet to end."""
        names = self._workload.unfinished()
        if names and kind != "TrainingJob":
            found = self._api.list(kind, labels=f"{JOB_LABEL} in ({','.join(names)})")
            names = [each["metadata"]["name"] for each in found]
        return self._rng.choice(names) if names else None
