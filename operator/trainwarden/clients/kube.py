"""The Kubernetes API, with plain dictionaries as bodies and a timeout on every request."""

import asyncio
import json
import os
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, Self
from urllib.parse import quote
from weakref import WeakValueDictionary

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration
from requests.utils import get_environ_proxies, select_proxy

from trainwarden.api.base import Json
from trainwarden.api.meta import Key
from trainwarden.api.names import Kind
from trainwarden.clients import deep_json
from trainwarden.clients.list_reply import ListReply
from trainwarden.clients.tls import verify_like_kubectl

TIMEOUT = 15.0
_PAGE_SIZE = 500
_CONNECTIONS = 24  # a third of a megabyte each
_CONNECTIONS_PER_NAMESPACE = 16
_JSON = "application/json"
_METADATA_LIST = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class ApiError(Exception):
    """The server refused a request. With status 0 no reply came, and a write may or may not have happened."""

    def __init__(self, status: int, message: str, body: Json | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = body or {}

    @property
    def retryable(self) -> bool:
        """Whether the same request may well succeed in a moment."""
        return self.status in (0, 401, 408, 409, 429) or self.status >= 500


def path_of(kind: Kind, namespace: str = "", name: str = "", subresource: str = "") -> str:
    parts = ["apis", kind.group, kind.version] if kind.group else ["api", kind.version]
    if namespace:
        parts += ["namespaces", namespace]
    return "".join(f"/{quote(part, safe='')}" for part in [*parts, kind.plural, name, subresource] if part)


class Kube:
    def __init__(self, configuration: Configuration, context: str | None = None) -> None:
        self._configuration = configuration
        self._context = context
        tracing = aiohttp.TraceConfig()
        tracing.on_request_chunk_sent.append(self._before_sending)
        configuration.trace_configs = [tracing]
        self._client = ApiClient(configuration)
        self._tls = verify_like_kubectl(self._client.rest_client.ssl_context)
        self.server: str = configuration.host
        # Audit logs then tell the replicas apart.
        self._client.user_agent = f"trainwarden/{version('trainwarden')} ({socket.gethostname()})"
        # A leader that was frozen past its Lease must not write when it thaws.
        self.may_write: Callable[[], bool] = lambda: True
        self.on_reply: Callable[[str, int], None] = lambda method, status: None
        self.shares_connections = False  # whether some are always left for requests about other namespaces
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @classmethod
    async def connect(cls, context: str | None = None, max_connections: int = _CONNECTIONS) -> Self:
        """Logs in with the pod's service account, or else with the kubeconfig. 0 connections is no limit."""
        configuration = Configuration()
        configuration.connection_pool_maxsize = max_connections
        await _log_in(configuration, context)
        # Left to aiohttp, every request would look up proxies and .netrc, in a thread.
        configuration.client_session_kwargs = {"trust_env": False}
        host = configuration.host
        configuration.proxy = configuration.proxy or select_proxy(host, get_environ_proxies(host))
        return cls(configuration, context)

    async def close(self) -> None:
        await self._client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def session(
        self,
        middlewares: Sequence[aiohttp.ClientMiddlewareType],
        response_class: type[aiohttp.ClientResponse],
    ) -> aiohttp.ClientSession:
        """For a library that makes its own requests, with our TLS settings, proxy and current token."""

        async def authenticate(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            request.headers.update((await self._prepare("", {}, {}))[1])
            request.server_hostname = self._configuration.tls_server_name
            response = await send(request)
            if response.status == 401:
                await _log_in(self._configuration, self._context)
            return response

        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            proxy=self._configuration.proxy,
            middlewares=[*middlewares, authenticate],
            response_class=response_class,
        )

    async def get(self, kind: Kind, key: Key, subresource: str = "") -> Json | None:
        try:
            return await self.request("GET", path_of(kind, *key, subresource))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def list(
        self,
        kind: Kind,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        only_metadata: bool = False,
    ) -> AsyncIterator[Json]:
        query = {"limit": str(_PAGE_SIZE), "labelSelector": labels, "fieldSelector": fields}
        return self.items(path_of(kind, namespace), query, accept=_METADATA_LIST if only_metadata else _JSON)

    async def items(
        self,
        path: str,
        query: dict[str, str],
        *,
        accept: str = _JSON,
        timeout: float = TIMEOUT,
        on_page: Callable[[Json], None] = lambda metadata: None,
    ) -> AsyncIterator[Json]:
        """Those of every page, as they arrive. The timeout is for each page."""
        limit = aiohttp.ClientTimeout(total=timeout)
        while True:
            async with self._send("GET", path, query, {"Accept": accept}, None, limit) as response:
                page = ListReply(response.content.iter_any())
                async for item in page.items():
                    yield item
            on_page(page.fields["metadata"])
            if not (token := page.fields["metadata"].get("continue")):
                return
            query = query | {"continue": token}

    async def create(self, kind: Kind, body: Json, *, dry_run: bool = False) -> Json:
        path = path_of(kind, body["metadata"].get("namespace", ""))
        query = {"fieldValidation": "Strict", "dryRun": "All" if dry_run else ""}
        return await self.request("POST", path, body, query=query)

    async def patch(self, kind: Kind, key: Key, patch: Json, subresource: str = "") -> Json:
        """A merge patch. Put `uid` or `resourceVersion` in its metadata to make it conditional."""
        path = path_of(kind, *key, subresource)
        return await self.request("PATCH", path, patch, content_type="application/merge-patch+json")

    async def replace_status(self, kind: Kind, key: Key, version: str, status: Json) -> Json:
        """Fails with 409 if the object has changed since `version`, so a stale status is never written."""
        metadata = {"namespace": key[0], "name": key[1], "resourceVersion": version}
        body = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "status": status}
        return await self.request("PUT", path_of(kind, *key, "status"), body)

    async def delete(self, kind: Kind, key: Key, uid: str, *, grace: int | None = None) -> None:
        """Deletes that very object with its dependents; does nothing if it is gone or replaced."""
        options = {
            "preconditions": {"uid": uid},
            "propagationPolicy": "Background",
            "gracePeriodSeconds": grace,
        }
        try:
            await self.request("DELETE", path_of(kind, *key), options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def request(self, method: str, path: str, body: Json | None = None, **options: Any) -> Json:
        reply: Json = deep_json.loads(await self.raw_request(method, path, body, **options))
        return reply

    async def raw_request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: dict[str, str] | None = None,
        accept: str = _JSON,
        content_type: str = _JSON,
        timeout: float = TIMEOUT,
    ) -> bytes:
        headers = {"Accept": accept, "Content-Type": content_type}
        limit = aiohttp.ClientTimeout(total=timeout)
        async with self._send(method, path, query or {}, headers, body, limit) as response:
            return await response.read()

    async def stream(
        self, path: str, query: dict[str, str], timeout: aiohttp.ClientTimeout | None = None
    ) -> AsyncGenerator[bytes, None]:
        """A reply in chunks, as they come. A followed log may be silent for any length of time."""
        timeout = timeout or aiohttp.ClientTimeout(
            sock_connect=TIMEOUT, sock_read=None if query.get("follow") else TIMEOUT
        )
        async with self._send("GET", path, query, {"Accept": "*/*"}, None, timeout) as response:
            async for chunk in response.content.iter_any():
                yield chunk

    def require_lead(self) -> None:
        """Also for actions that bypass the API server: a command to a collector, a call to a provider."""
        if not self.may_write():
            raise ApiError(0, "this replica no longer leads")

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        headers: dict[str, str],
        body: Json | None,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response, for the caller to read. Any failure, also of that read, is an ApiError."""
        if method != "GET":
            self.require_lead()
        for may_retry in (True, False):
            url, headers = await self._prepare(path, query, headers)
            status = 0
            try:
                async with self._share_of(path, timeout.total or TIMEOUT):
                    reply = await self._client.call_api(method, url, headers, body, _request_timeout=timeout)
                    async with reply.response as response:
                        status = response.status
                        if status < 300:
                            yield response
                            return
                        if status != 401 or not may_retry:
                            raise api_error(status, await response.read())
            except (aiohttp.ClientError, TimeoutError) as error:
                status = 0
                raise ApiError(0, f"no reply to {method} {path}: {str(error) or 'timed out'}") from error
            finally:
                self.on_reply(method, status)
            # The client library rereads a rotated token only once a minute.
            await _log_in(self._configuration, self._context)

    @asynccontextmanager
    async def _share_of(self, path: str, timeout: float) -> AsyncIterator[None]:
        """A tenant's logs and admission webhooks can be slow, and its requests many."""
        namespace = path.partition("/namespaces/")[2].partition("/")[0]
        if not (self.shares_connections and namespace):
            yield
            return
        share = self._shares.setdefault(namespace, asyncio.Semaphore(_CONNECTIONS_PER_NAMESPACE))
        async with asyncio.timeout(timeout):
            await share.acquire()
        try:
            yield
        finally:
            share.release()

    async def _before_sending(
        self, _session: object, _context: object, chunk: aiohttp.TraceRequestChunkSentParams
    ) -> None:
        """The lead may have been lost while a write waited for a connection."""
        if chunk.method != "GET":
            self.require_lead()

    async def _prepare(
        self, path: str, query: dict[str, str], headers: dict[str, str]
    ) -> tuple[str, dict[str, str]]:
        """The URL, and the headers with the credentials."""
        _, url, headers, _, _ = await self._client.param_serialize(
            "GET",
            path,
            query_params=[(name, value) for name, value in query.items() if value],
            header_params=headers,
            auth_settings=["BearerToken"],
        )
        return url, headers


async def _log_in(configuration: Configuration, context: str | None) -> None:
    if "KUBERNETES_SERVICE_HOST" in os.environ and not os.environ.get("KUBECONFIG") and not context:
        config.load_incluster_config(client_configuration=configuration)
    else:
        await config.load_kube_config(
            os.environ.get("KUBECONFIG"), context, client_configuration=configuration, persist_config=False
        )


def api_error(status: int, content: bytes) -> ApiError:
    try:
        body = json.loads(content)
        return ApiError(status, body["message"], body)
    except (ValueError, KeyError, TypeError):
        return ApiError(status, f"HTTP {status}: {content[:200].decode(errors='replace')}")
