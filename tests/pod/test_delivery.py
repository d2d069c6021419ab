"""Commands posted to the collector."""

import sys

import pytest
import requests

from dev.host.waiting import holds
from trainwarden.protocol import delivery, layout
from trainwarden.protocol.commands import Command


def post(pod, token, command):
    headers = {delivery.TOKEN_HEADER: token, delivery.COMMAND_HEADER: command.encode()}
    with requests.Session() as session:
        session.trust_env = False
        url = f"http://127.0.0.1:{pod.port}{delivery.PATH}"
        return session.post(url, headers=headers, timeout=20).status_code


def test_a_posted_command_is_obeyed_and_its_late_annotation_undoes_nothing(pod):
    pod.share_token("secret")
    pod.start("sleep", "600")
    pod.wait(lambda state: state.attempt == 1)
    assert post(pod, "secret", Command(stop=1, dump=1)) == 202
    assert pod.wait(lambda state: state.stopped).dumped == 1
    assert post(pod, "secret", Command(run=2, stop=1, dump=1)) == 202
    pod.wait(lambda state: state.attempt == 2)

    pod.tell(Command(stop=1, dump=1))
    holds(pod.state, lambda state: (state.attempt, state.stopped) == (2, False), seconds=0.5)
    pod.tell(Command(stop=2, dump=1))  # from an operator whose token is not known here
    pod.wait(lambda state: state.stopped)


@pytest.mark.parametrize("has_digest", [True, False])
def test_without_the_token_it_is_refused(pod, has_digest):
    if has_digest:
        pod.share_token("secret")
    for token in ("", "wrong", delivery.digest("secret")):
        assert post(pod, token, Command(stop=1)) == 403
    assert not (pod.root / layout.DELIVERED_COMMAND).exists()


def test_where_a_rank_is_and_whom_it_asks_take_the_token(pod):
    pod.share_token()
    source = "import socket; own = socket.create_server(('127.0.0.1', 0)); "
    pod.start(sys.executable, "-c", source + "socket.create_connection(own.getsockname()).recv(1)")
    [wait] = pod.wait(lambda state: "127.0.0.1" in state.waits[0].detail).waits
    assert wait.place == "<string>:1 in <module>"
    for headers in ({}, {delivery.TOKEN_HEADER: "wrong"}):
        reply = pod.get(layout.STATE_PATH, headers).text
        assert '"outside"' in reply and "127.0.0.1" not in reply and "<module>" not in reply
