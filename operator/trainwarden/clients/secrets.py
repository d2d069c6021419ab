"""Values from Secrets in the operator's namespace. No message here holds a value."""

import base64
import json
import time
from collections.abc import Callable, Iterable

from trainwarden.api.names import SECRETS
from trainwarden.api.pools import SecretKey
from trainwarden.clients.kube import ApiError, Kube

_CACHE_SECONDS = 30.0  # a rotated value is in use within this many seconds


class CredentialError(Exception):
    """A Secret's value or a cloud token cannot be had."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable  # may go away without a change of settings


class Secrets:
    def __init__(self, kube: Kube, namespace: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._kube = kube
        self._namespace = namespace
        self._clock = clock
        self._cache: dict[str, tuple[float, dict[str, str]]] = {}

    async def read(self, ref: SecretKey) -> str:
        """The value as text, without the final line break that files and `echo` leave."""
        data = await self._data(ref.name)
        where = f"Secret {self._namespace}/{ref.name}"
        if ref.key not in data:
            present = ", ".join(sorted(data)[:10]) or "none"
            raise CredentialError(
                f"{where} has no key {ref.key} (its keys: {present}). Add it, or name another."
            )
        try:
            value = base64.b64decode(data[ref.key] or "").decode().rstrip("\r\n")
        except ValueError:
            raise CredentialError(f"Key {ref.key} of {where} is not UTF-8 text. Store it as text.") from None
        if not value:
            raise CredentialError(f"Key {ref.key} of {where} is empty. Give it a value.")
        return value

    async def read_token(self, ref: SecretKey) -> str:
        """A value for an HTTP header. HTTP libraries quote a malformed one in their errors."""
        value = (await self.read(ref)).strip()
        if not (value and value.isascii() and value.isprintable()):
            raise CredentialError(
                f"Key {ref.key} of Secret {self._namespace}/{ref.name} cannot go in an HTTP header. "
                "Store one line of ASCII."
            )
        return value

    async def _data(self, name: str) -> dict[str, str]:
        now = self._clock()
        self._cache = {key: entry for key, entry in self._cache.items() if now - entry[0] < _CACHE_SECONDS}
        if name in self._cache:
            return self._cache[name][1]
        where = f"Secret {self._namespace}/{name}"
        try:
            secret = await self._kube.get(SECRETS, (self._namespace, name))
        except ApiError as error:
            if error.status == 403:
                raise CredentialError(
                    f"The operator may not read {where}. Give its service account `get` on that Secret."
                ) from error
            raise CredentialError(f"Could not read {where}: {error}", retryable=error.retryable) from error
        if secret is None:
            raise CredentialError(f"{where} does not exist. Create it in that namespace, the operator's own.")
        data: dict[str, str] = secret.get("data") or {}
        self._cache[name] = now, data
        return data


def redacted(text: str, secrets: Iterable[str]) -> str:
    """For a message that quotes a server."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "[hidden]").replace(json.dumps(secret)[1:-1], "[hidden]")
    return text
