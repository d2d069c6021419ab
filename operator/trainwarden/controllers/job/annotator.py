"""Writes commands and token digests to pods' annotations: at once if a pod needs that, or else at leisure.

A collector that has accepted a command has no need of its annotation, which only records that it was given.
A restart of 1,024 workers would otherwise wait for 2,048 patches.
"""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import replace
from weakref import WeakValueDictionary

from trainwarden.api.meta import Key, Meta
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.model.cluster import Pod
from trainwarden.runtime.store import Store

log = logging.getLogger(__name__)

# A new operator gives every pod a new digest. That must not crowd out the writes that matter.
_WRITES_A_SECOND = 75
_WRITES_AT_ONCE = 4
_URGENT_WRITES_PER_JOB = 8  # each reply is a whole pod, and takes a connection that other jobs need


class Annotator:
    def __init__(self, kube: Kube, pods: Store[Pod], on_failure: Callable[[Key], None]) -> None:
        """`on_failure` gets the job whose next pass will find the annotation missing."""
        self._kube, self._pods, self._on_failure = kube, pods, on_failure
        self._unwritten: dict[str, Mapping[str, str]] = {}  # by pod UID
        self._backlog: OrderedDict[Key, dict[str, Key]] = OrderedDict()  # by job, its pods by UID
        self._has_backlog = asyncio.Event()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._urgent_slots: WeakValueDictionary[Key, asyncio.Semaphore] = WeakValueDictionary()

    def as_written(self, worker: Worker) -> Worker:
        """As it will be, so that no command is sent twice."""
        if not (pod := worker.pod) or not (unwritten := self._unwritten.get(pod.meta.uid)):
            return worker
        meta = replace(pod.meta, annotations={**pod.meta.annotations, **unwritten})
        return replace(worker, pod=replace(pod, meta=meta))

    async def write(self, job: Key, pod: Meta, annotations: Mapping[str, str]) -> None:
        self._note(pod.uid, annotations)
        async with self._urgent_slots.setdefault(job, asyncio.Semaphore(_URGENT_WRITES_PER_JOB)):
            await self._flush(pod.key, pod.uid)

    def write_later(self, job: Key, pod: Meta, annotations: Mapping[str, str]) -> None:
        """If the operator ends first, the next one sends the command again, which changes nothing."""
        self._note(pod.uid, annotations)
        self._backlog.setdefault(job, {})[pod.uid] = pod.key
        self._has_backlog.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(_WRITES_AT_ONCE):
                group.create_task(self._work_off_backlog())

    async def _work_off_backlog(self) -> None:
        """Jobs take turns."""
        loop = asyncio.get_running_loop()
        while True:
            while not self._backlog:
                self._has_backlog.clear()
                await self._has_backlog.wait()
            job, pods = self._backlog.popitem(last=False)
            uid, key = pods.popitem()
            if pods:
                self._backlog[job] = pods
            next_write = loop.time() + _WRITES_AT_ONCE / _WRITES_A_SECOND
            try:
                await self._flush(key, uid)
            except Exception as error:
                log.warning("pod %s/%s could not be annotated: %s", *key, error)
                self._on_failure(job)
            await asyncio.sleep(next_write - loop.time())

    def _note(self, uid: str, annotations: Mapping[str, str]) -> None:
        earlier = self._unwritten.get(uid)
        self._unwritten[uid] = {**earlier, **annotations} if earlier else annotations

    async def _flush(self, key: Key, uid: str) -> None:
        """One write at a time for each pod, so that an older command never lands on a newer one."""
        async with self._locks.setdefault(uid, asyncio.Lock()):
            annotations, cached = self._unwritten.get(uid), self._pods.get(key)
            try:
                if annotations and cached and cached.meta.uid == uid:
                    patch = {"metadata": {"uid": uid, "annotations": annotations}}
                    self._pods.put(await self._kube.patch(self._pods.kind, key, patch))
            except ApiError as error:
                if error.status != 404:
                    raise
            finally:
                if self._unwritten.get(uid) is annotations:
                    self._unwritten.pop(uid, None)
