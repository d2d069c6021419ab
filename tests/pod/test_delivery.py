"""Commands posted to the collector."""

import pytest
import requests

from dev.waiting import holds
from trainwarden.protocol import delivery, layout
from trainwarden.protocol.commands import Command


def post(pod, token, command):
    headers = {delivery.TOKEN_HEADER: token, delivery.COMMAND_HEADER: command.encode()}
    with requests.Session() as session:
        session.trust_env = False
        url = f"http://127.0.0.1:{pod.port}{delivery.PATH}"
        return session.post(url, headers=headers, timeout=20).status_code


def expect_token(pod, token):
    """Through a link, as the kubelet does it."""
    (pod.root / "digest").write_text(delivery.digest(token))
    (pod.root / layout.TOKEN_DIGEST_FILE).symlink_to(pod.root / "digest")


def test_a_posted_command_is_obeyed_and_its_late_annotation_undoes_nothing(pod):
    expect_token(pod, "secret")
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
        expect_token(pod, "secret")
    for token in ("", "wrong", delivery.digest("secret")):
        assert post(pod, token, Command(stop=1)) == 403
    assert not (pod.root / layout.DELIVERED_COMMAND).exists()
