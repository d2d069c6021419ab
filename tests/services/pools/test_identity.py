import asyncio
import json
import sys
import threading
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from aiohttp import web

from tests.support.pools.standin import SECRET, Server
from trainwarden.clients.identity import Identity, Token
from trainwarden.clients.secrets import CredentialError

# In a process of its own, since google-auth reads its endpoint when it is imported.
_PROGRAM = """
import asyncio, json, sys
from tests.support.pools.guard import GUARD
GUARD.active = True
from trainwarden.clients.identity import Identity
from trainwarden.clients.secrets import CredentialError
import trainwarden.clients.pools.providers

async def ask(identity):
    try:
        return await identity.token(*sys.argv[1:])
    except CredentialError as error:
        return str(error)

async def main():
    early = [name for name in ("azure.identity", "google.auth.compute_engine") if name in sys.modules]
    identity = Identity()
    print(json.dumps([early, [await ask(identity) for _ in range(3)], GUARD.stopped]))

asyncio.run(main())
"""


class Issuer:
    def __init__(self):
        self.now, self.count, self.down = 0, 0, False
        self.identity = Identity({"Google": self.issue}, lambda: self.now)

    def issue(self, scope):
        assert threading.current_thread() is not threading.main_thread()
        if self.down:
            raise CredentialError("down", retryable=True)
        self.count += 1
        return Token(f"{scope}-{self.count}", self.now + 3600)


async def test_a_token_is_cached_by_scope_until_shortly_before_it_expires():
    issuer = Issuer()
    assert await asyncio.gather(*(issuer.identity.token("Google", "a") for _ in range(3))) == ["a-1"] * 3
    assert await issuer.identity.token("Google", "b") == "b-2"
    issuer.now = 3000
    assert await issuer.identity.token("Google", "a") == "a-1"
    issuer.now = 3500
    assert await issuer.identity.token("Google", "a") == "a-3"


async def test_an_outage_is_bridged_only_while_the_token_is_valid():
    issuer = Issuer()
    await issuer.identity.token("Google", "a")
    issuer.now, issuer.down = 3500, True
    assert await issuer.identity.token("Google", "a") == "a-1"
    issuer.now = 3600
    with pytest.raises(CredentialError):
        await issuer.identity.token("Google", "a")


async def test_a_source_that_hangs_times_out():
    release = threading.Event()
    identity = Identity({"Azure": lambda scope: release.wait(60)}, timeout=0.05)
    with pytest.raises(CredentialError, match="gave no token within"):
        await identity.token("Azure", "a")
    release.set()


class TokenService(Server):
    """Google's metadata server and Microsoft Entra. It refuses the first request for a token."""

    def __init__(self):
        super().__init__()
        self.asked = []

    async def serve(self, seen):
        if not seen.path.endswith("/token"):
            return web.json_response({"email": "lab.svc.id.goog", "scopes": []})
        self.asked.append(seen)
        if len(self.asked) == 1:
            return web.json_response({"error": "invalid_client", "error_description": "No match"}, status=400)
        return web.json_response({"access_token": SECRET, "expires_in": 3600, "token_type": "Bearer"})


async def ask_three_times(cloud, scope, environment):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", _PROGRAM, cloud, scope),
        env=environment,
        cwd=Path(__file__).parents[3],
        stdout=asyncio.subprocess.PIPE,
    )
    imported_early, answers, stopped = json.loads((await process.communicate())[0])
    assert (imported_early, stopped) == ([], [])
    return answers


async def test_googles_library_against_a_local_metadata_server(serve):
    service = await serve(TokenService())
    local = dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), service.url.removeprefix("http://"))
    refusal, *tokens = await ask_three_times("Google", "read", local)
    assert "No match" in refusal
    assert "Workload Identity Federation" in refusal
    assert tokens == [SECRET, SECRET]
    assert [(s.query["scopes"], s.headers["Metadata-Flavor"]) for s in service.asked] == [
        ("read", "Google")
    ] * 2


async def test_azures_library_against_a_local_authority(serve, certificate, tmp_path):
    pem, tls = certificate
    service = await serve(TokenService(), tls)
    (tmp_path / "ca").write_text(pem)
    (tmp_path / "token").write_text("projected-token")
    local = {
        "AZURE_AUTHORITY_HOST": service.url,
        "AZURE_CLIENT_ID": "client",
        "AZURE_TENANT_ID": "tenant",
        "AZURE_FEDERATED_TOKEN_FILE": str(tmp_path / "token"),
        "REQUESTS_CA_BUNDLE": str(tmp_path / "ca"),
    }
    refusal, *tokens = await ask_three_times("Azure", "read/.default", local)
    assert "No match" in refusal
    assert "federated credential" in refusal
    assert "projected-token" not in refusal
    assert tokens == [SECRET, SECRET]
    forms = [parse_qs(seen.body.decode()) for seen in service.asked]
    assert [form["scope"] + form["client_assertion"] for form in forms] == [
        ["read/.default", "projected-token"]
    ] * 2


async def test_says_how_to_set_up_azure_workload_identity(serve, monkeypatch):
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", (await serve(TokenService())).url)
    with pytest.raises(CredentialError, match=r"lacks AZURE_CLIENT_ID.*azure\.workload\.identity/use"):
        await Identity().token("Azure", "read/.default")
