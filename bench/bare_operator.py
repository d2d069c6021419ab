"""The baseline of measure_scale: the operator's requests, with no cache, no checks and no decisions.

`python bare_operator.py SETUP.json MODE`. It prints a line when it is ready.
"""

import asyncio
import itertools
import json
import ssl
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp

Json = dict[str, Any]
_AT_ONCE = 16
_POLL_SECONDS = 60  # as the operator does with this many workers
_COLLECTOR_PORT = 9478


class Bare:
    def __init__(self, session: aiohttp.ClientSession, setup: Json) -> None:
        self._session, self._setup = session, setup
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._core = f"/api/v1/namespaces/{setup['namespace']}"
        self._batch = f"/apis/batch/v1/namespaces/{setup['namespace']}"
        self._jobs = f"/apis/trainwarden.dev/v1alpha1/namespaces/{setup['namespace']}/trainingjobs"

    async def place(self) -> None:
        """Gives each new TrainingJob the status, Service, Job and Event of a sample."""
        sample = self._setup["sample"]

        async def place_one(meta: Json) -> None:
            text = sample["writes"]
            for field in ("name", "namespace", "uid"):
                text = text.replace(sample[field], meta[field])
            status, service, job, event = json.loads(text)
            async with self._slots:
                await self._write_status(meta, status)
                await self._send("POST", f"{self._core}/services", service)
                await self._send("POST", f"{self._batch}/jobs", job)
                await self._send("POST", f"{self._core}/events", event)

        watch = f"{self._jobs}?watch=true&resourceVersion=0"
        async with self._session.get(watch) as stream, asyncio.TaskGroup() as group:
            print("ready", flush=True)
            async for line in stream.content:
                event = json.loads(line)
                assert event.get("type") in ("ADDED", "MODIFIED"), event
                if event["type"] == "ADDED":
                    group.create_task(place_one(event["object"]["metadata"]))

    async def poll(self) -> None:
        """Lists all, then asks every collector and writes every status once a minute."""
        jobs = {job["metadata"]["name"]: job async for job in self._list(self._jobs)}
        addresses: dict[str, list[str]] = {name: [] for name in jobs}
        async for pod in self._list("/api/v1/pods"):
            if owner := pod["metadata"]["labels"].get("trainwarden.dev/job"):
                addresses[owner].append(pod["status"]["podIP"])
        for path in ("/api/v1/nodes", f"{self._core}/services", f"{self._batch}/jobs"):
            async for _ in self._list(path):
                pass
        print("ready", flush=True)
        loop = asyncio.get_running_loop()
        began = loop.time()
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as pods:

            async def step_of(address: str) -> int:
                async with pods.get(f"http://{address}:{_COLLECTOR_PORT}/state") as reply:
                    return int(json.loads(await reply.read())["step"])

            for turn, (name, job) in enumerate(itertools.cycle(jobs.items())):
                await asyncio.sleep(began + turn * _POLL_SECONDS // len(jobs) - loop.time())
                job["status"]["progress"]["step"] = max(await asyncio.gather(*map(step_of, addresses[name])))
                job["metadata"] = (await self._write_status(job["metadata"], job["status"]))["metadata"]

    async def _write_status(self, meta: Json, status: Json) -> Json:
        body = {
            "apiVersion": "trainwarden.dev/v1alpha1",
            "kind": "TrainingJob",
            "metadata": {"name": meta["name"], "resourceVersion": meta["resourceVersion"]},
            "status": status,
        }
        return await self._send("PUT", f"{self._jobs}/{meta['name']}/status", body)

    async def _list(self, path: str) -> AsyncIterator[Json]:
        page: Json = {"metadata": {"continue": ""}}
        while "continue" in page["metadata"]:
            page = await self._send("GET", f"{path}?limit=250&continue={page['metadata']['continue']}")
            for item in page["items"]:
                yield item
            page["metadata"] = {key: value for key, value in page["metadata"].items() if value}

    async def _send(self, method: str, path: str, body: Json | None = None) -> Json:
        async with self._session.request(method, path, json=body) as reply:
            answer: Json = json.loads(await reply.read())
        assert reply.ok, answer
        return answer


async def main(setup: Json, mode: str) -> None:
    async with aiohttp.ClientSession(
        setup["server"],
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=setup["authority"])),
        headers={"Authorization": f"Bearer {setup['token']}"},
        timeout=aiohttp.ClientTimeout(total=900),
    ) as session:
        bare = Bare(session, setup)
        await {"place": bare.place, "poll": bare.poll}[mode]()


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]))
