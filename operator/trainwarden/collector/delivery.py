"""Passes a command that the operator has posted on to the launcher."""

import os
from http import HTTPStatus

from trainwarden.collector.files import read_start, replace
from trainwarden.collector.server import HttpRequest, Response
from trainwarden.protocol import delivery, layout
from trainwarden.protocol.commands import Command


def has_token(root: str, request: HttpRequest) -> bool:
    # The kubelet reaches its files through links.
    expected = read_start(os.path.realpath(f"{root}/{layout.TOKEN_DIGEST_FILE}"), 128)
    token = request.headers.get(delivery.TOKEN_HEADER.lower(), "")
    return delivery.digest(token).encode() == expected


def deliver(root: str, request: HttpRequest) -> Response:
    if not has_token(root, request):
        return Response(HTTPStatus.FORBIDDEN)
    command = Command.decode(request.headers.get(delivery.COMMAND_HEADER.lower(), ""))
    try:
        replace(f"{root}/{layout.DELIVERED_COMMAND}", command.encode().encode())
    except OSError:
        return Response(HTTPStatus.SERVICE_UNAVAILABLE)
    return Response(HTTPStatus.ACCEPTED)
