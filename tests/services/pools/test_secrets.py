import pytest

from tests.support.pools.standin import SECRET, FakeKube
from trainwarden.api.pools import SecretKey
from trainwarden.clients.kube import ApiError
from trainwarden.clients.secrets import CredentialError, Secrets

TOKEN = SecretKey(name="login", key="token")


async def test_drops_the_final_line_break_and_keeps_spaces_in_a_password():
    secrets = Secrets(FakeKube(login={"token": " pass word \r\n"}), "trainwarden")
    assert await secrets.read(TOKEN) == " pass word "
    assert await secrets.read_token(TOKEN) == "pass word"


async def test_a_rotated_value_is_used_within_half_a_minute():
    now, kube = 0, FakeKube(login={"token": "old"})
    secrets = Secrets(kube, "trainwarden", lambda: now)
    await secrets.read(TOKEN)
    kube.secrets["login"] = {"token": "new"}
    assert await secrets.read(TOKEN) == "old"
    now = 30
    assert await secrets.read(TOKEN) == "new"


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({}, "Secret trainwarden/login does not exist"),
        ({"login": {"tokn": SECRET}}, r"has no key token \(its keys: tokn\)"),
        ({"login": {"token": "\n"}}, "is empty"),
        ({"login": {"token": SECRET.encode() + b"\xff"}}, "is not UTF-8"),
        ({"login": {"token": f"{SECRET}\nHost: x"}}, "cannot go in an HTTP header"),
        ({"login": {"token": f"{SECRET}é"}}, "cannot go in an HTTP header"),
    ],
)
async def test_names_the_cause_and_never_the_value(stored, words):
    with pytest.raises(CredentialError, match=words) as caught:
        await Secrets(FakeKube(**stored), "trainwarden").read_token(TOKEN)
    assert SECRET not in str(caught.value)
    assert not caught.value.retryable


@pytest.mark.parametrize(
    ("status", "words", "retryable"), [(403, "Give its service", False), (0, "no reply", True)]
)
async def test_tells_a_missing_permission_from_an_outage(status, words, retryable):
    class Refusing:
        async def get(self, kind, key):
            raise ApiError(status, "no reply")

    with pytest.raises(CredentialError, match=words) as caught:
        await Secrets(Refusing(), "trainwarden").read(TOKEN)
    assert caught.value.retryable == retryable
