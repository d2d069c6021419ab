"""TLS for every connection that the operator makes."""

import ssl


def client_context(ca: str | None = None) -> ssl.SSLContext:
    """Verifies servers as kubectl does, against the PEM certificates in `ca` or else the system's.

    Raises ValueError if `ca` holds no certificate.
    """
    try:
        context = ssl.create_default_context(cadata=ca)
    except (ssl.SSLError, TypeError) as error:  # TypeError is for text that is not ASCII
        raise ValueError("no PEM certificate") from error
    # Python 3.13 demands extensions that older clusters' certificates and `openssl req -x509` leave out.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Go accepts an intermediate CA as the root of trust. Python does so only from 3.13.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
