"""Certificates that kubectl accepts, and that Python 3.13 by default does not."""

import ssl

from dev.host.processes import run


def plain_openssl_certificate(folder):
    """A CA from `openssl req -x509` as PEM, and a server's context for 127.0.0.1 that it has signed."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    (folder / "names").write_text("subjectAltName=IP:127.0.0.1")
    for arguments in (
        f"req -x509 {key} -keyout ca.key -out ca.crt -subj /CN=ca",
        f"req {key} -keyout server.key -out server.csr -subj /CN=server",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -extfile names -out server.crt",
    ):
        run(["openssl", *arguments.split()], cwd=folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.crt", folder / "server.key")
    return (folder / "ca.crt").read_text(), context
