"""TLS for every connection that the operator makes."""

import ssl
from typing import Any

import requests
from requests.adapters import HTTPAdapter


def client_context(ca: str | None = None) -> ssl.SSLContext:
    """Verifies servers as kubectl does, against the PEM certificates in `ca` or else the system's.

    Raises ValueError if `ca` holds no certificate.
    """
    try:
        return verify_like_kubectl(ssl.create_default_context(cadata=ca))
    except (ssl.SSLError, TypeError) as error:  # TypeError is for text that is not ASCII
        raise ValueError("no PEM certificate") from error


def verify_like_kubectl(context: ssl.SSLContext) -> ssl.SSLContext:
    # Python 3.13 demands extensions that older clusters' certificates and `openssl req -x509` leave out.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Go accepts an intermediate CA as the root of trust. Python does so only from 3.13.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


class TlsAdapter(HTTPAdapter):
    """The same verification for libraries built on requests, which itself takes a CA only as a file."""

    def __init__(self, ca: str | None = None) -> None:
        """Without `ca`, requests chooses the CAs as it always does."""
        self.ca = ca
        self._context = (
            client_context(ca) if ca else verify_like_kubectl(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        )
        super().__init__()

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, bool(self.ca) or verify, cert)
        return host, {**pool, "ssl_context": self._context}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        if not self.ca:  # or it would add the public CAs to ours
            super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]


def requests_session() -> requests.Session:
    session = requests.Session()
    session.mount("https://", TlsAdapter())
    return session
