"""The Kubernetes API, with plain dictionaries as bodies and a timeout on every request."""

import json
import os
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from importlib.metadata import version
from typing import Any, Self
from urllib.parse import quote

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration
from requests.utils import get_environ_proxies, select_proxy

from trainwarden.api.base import Json
from trainwarden.api.meta import Key
from trainwarden.api.names import Kind

TIMEOUT = 15.0
_PAGE_SIZE = 500
_CONNECTIONS = 24  # a third of a megabyte each


class ApiError(Exception):
    """The server refused a request. With status 0 no reply came, and a write may or may not have happened."""

    def __init__(self, status: int, message: str, body: Json | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = body or {}

    @property
    def passing(self) -> bool:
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
        # Audit logs then tell the replicas apart.
        self._client.user_agent = f"trainwarden/{version('trainwarden')} ({socket.gethostname()})"
        # A leader that was frozen past its Lease must not write when it thaws.
        self.may_write: Callable[[], bool] = lambda: True
        self.on_reply: Callable[[str, int], None] = lambda method, status: None

    @classmethod
    async def connect(cls, context: str | None = None) -> Self:
        """Logs in with the pod's service account, or else with the kubeconfig."""
        configuration = Configuration()
        configuration.connection_pool_maxsize = _CONNECTIONS
        await _log_in(configuration, context)
        # Left to aiohttp, every request would look up proxies and .netrc, in a thread.
        configuration.client_session_kwargs = {"trust_env": False}
        configuration.proxy = configuration.proxy or _proxy_for(configuration.host)
        return cls(configuration, context)

    async def close(self) -> None:
        await self._client.close()

    async def credentials(self) -> Json:
        """The present ones, as the fields of kopf's ConnectionInfo."""
        await _log_in(self._configuration, self._context)
        settings = self._configuration
        header = (await settings.auth_settings()).get("BearerToken", {}).get("value") or ""
        return {
            "server": settings.host,
            "proxy_url": settings.proxy,
            "ca_path": settings.ssl_ca_cert,
            "insecure": not settings.verify_ssl,
            "token": header.rpartition(" ")[2] or None,
            "certificate_path": settings.cert_file,
            "private_key_path": settings.key_file,
        }

    async def get(self, kind: Kind, key: Key, subresource: str = "") -> Json | None:
        try:
            return await self.request("GET", path_of(kind, *key, subresource))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list(
        self,
        kind: Kind,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
    ) -> AsyncIterator[Json]:
        query = {"limit": str(_PAGE_SIZE), "labelSelector": labels, "fieldSelector": fields}
        while True:
            page = await self.request("GET", path_of(kind, namespace), query=query)
            for item in page.get("items") or []:
                yield item
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return

    async def create(self, kind: Kind, body: Json, *, dry_run: bool = False) -> Json:
        path = path_of(kind, body["metadata"].get("namespace", ""))
        query = {"fieldValidation": "Strict", "dryRun": "All" if dry_run else ""}
        return await self.request("POST", path, body, query=query)

    async def patch(self, kind: Kind, key: Key, patch: Json, subresource: str = "") -> Json:
        """A merge patch. Put `uid` or `resourceVersion` in its metadata to make it conditional."""
        path = path_of(kind, *key, subresource)
        return await self.request("PATCH", path, patch, content_type="application/merge-patch+json")

    async def replace_status(self, kind: Kind, key: Key, version: str, status: Json) -> Json:
        """Fails with 409 if the object has changed since `version`, so a stale plan is never recorded."""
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
        reply: Json = json.loads(await self.raw_request(method, path, body, **options))
        return reply

    async def raw_request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: dict[str, str] | None = None,
        accept: str = "application/json",
        content_type: str = "application/json",
        timeout: float = TIMEOUT,
    ) -> bytes:
        if method != "GET":
            self.require_lead()
        for retry in (True, False):
            url, headers = await self._address(
                path, query or {}, {"Accept": accept, "Content-Type": content_type}
            )
            try:
                response = await self._client.call_api(method, url, headers, body, _request_timeout=timeout)
                content: bytes = await response.read()
            except (aiohttp.ClientError, TimeoutError) as error:
                self.on_reply(method, 0)
                raise ApiError(0, f"no reply to {method} {path}: {str(error) or 'timed out'}") from error
            self.on_reply(method, response.status)
            if response.status < 300:
                return content
            if response.status != 401 or not retry:
                break
            # The client library rereads a rotated token only once a minute.
            await _log_in(self._configuration, self._context)
        raise _refusal(response.status, content)

    async def stream(self, path: str, query: dict[str, str]) -> AsyncGenerator[bytes, None]:
        """A reply in pieces, as they come. A followed log may be silent for any length of time."""
        url, headers = await self._address(path, query, {"Accept": "*/*"})
        patience = aiohttp.ClientTimeout(
            sock_connect=TIMEOUT, sock_read=None if query.get("follow") else TIMEOUT
        )
        try:
            reply = await self._client.call_api("GET", url, headers, _request_timeout=patience)
            async with reply.response as response:
                if response.status >= 300:
                    # Asked again the usual way, which renews the login or raises the server's own words.
                    await self.raw_request("GET", path, query=query | {"follow": "", "limitBytes": "1"})
                    raise ApiError(0, f"HTTP {response.status} from {path}")
                async for piece in response.content.iter_any():
                    yield piece
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"the reply to GET {path} broke off: {str(error) or 'timed out'}") from error

    def require_lead(self) -> None:
        """Also for what is done past the API server: a command to a collector, a call to a provider."""
        if not self.may_write():
            raise ApiError(0, "this replica no longer leads")

    async def _before_sending(
        self, _session: object, _context: object, chunk: aiohttp.TraceRequestChunkSentParams
    ) -> None:
        """The lead may have been lost while a write waited for a connection."""
        if chunk.method != "GET":
            self.require_lead()

    async def _address(
        self, path: str, query: dict[str, str], headers: dict[str, str]
    ) -> tuple[str, dict[str, str]]:
        """The URL, and the headers with the login."""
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
            context=context, client_configuration=configuration, persist_config=False
        )


def _proxy_for(url: str) -> str | None:
    return select_proxy(url, get_environ_proxies(url))


def _refusal(status: int, content: bytes) -> ApiError:
    try:
        body = json.loads(content)
        return ApiError(status, body["message"], body)
    except (ValueError, KeyError, TypeError):
        return ApiError(status, f"HTTP {status}: {content[:200].decode(errors='replace')}")
