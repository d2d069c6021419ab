import base64
import hmac
import json
import time

import pytest
from aiohttp import web

from tests.support.pools.standin import LOSE_REPLY, SECRET
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.api.pools import PoolProvider
from trainwarden.clients.pools.interface import Machine, PoolRequest
from trainwarden.clients.pools.providers import Providers
from trainwarden.clients.pools.webhook import sign
from trainwarden.model.pool_replies import Done, Refused


@pytest.fixture
def provider():
    return "webhook"


async def remove_through(url):
    pool = Providers(None, None).open(PoolProvider.model_validate({"webhook": {"url": url}}), "v100")
    return await pool.remove(Machine("gpu-1"), PoolRequest("removal"))


async def test_the_payload_is_the_published_one_and_a_retry_repeats_it(platform):
    platform.options.clear()
    platform.fail_once(LOSE_REPLY)
    await platform.remove("gpu-1", "first")
    await platform.power_on("gpu-1", "second")
    off = {
        "action": "PowerOff",
        "node": "gpu-1",
        "providerID": "k3s://gpu-1",
        "monitor": "v100",
        "requestID": "first",
    }
    on = off | {"action": "PowerOn", "requestID": "second"}
    assert [json.loads(seen.body) for seen in platform.seen] == [off, off, on]
    assert not {"Authorization", "webhook-signature"} & set(platform.seen[0].headers)


def test_signs_the_example_of_standard_webhooks_as_published():
    key = base64.b64decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    headers = sign(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


@pytest.mark.parametrize("stored", [SECRET + "\n", "whsec_" + base64.b64encode(SECRET.encode()).decode()])
async def test_a_receiver_can_check_the_signature(platform, stored):
    platform.kube.secrets["login"]["key"] = stored
    platform.options = {"signingKey": {"name": "login", "key": "key"}}
    assert await platform.remove("gpu-1") == Done()
    [seen] = platform.seen
    signed = f"{seen.headers['webhook-id']}.{seen.headers['webhook-timestamp']}.".encode() + seen.body
    expected = base64.b64encode(hmac.digest(SECRET.encode(), signed, "sha256")).decode()
    assert seen.headers["webhook-signature"] == f"v1,{expected}"
    assert int(seen.headers["webhook-timestamp"]) == pytest.approx(time.time(), abs=300)


@pytest.mark.parametrize("stored", ["whsec_", "whsec_not base64"])
async def test_a_malformed_key_sends_nothing_unsigned(platform, stored):
    platform.kube.secrets["login"]["key"] = stored
    platform.options = {"signingKey": {"name": "login", "key": "key"}}
    assert "must be base64" in (await platform.remove("gpu-1")).message
    assert not platform.seen


async def test_the_webhooks_refusal_is_quoted_even_after_a_lost_reply(platform):
    platform.fail_once(LOSE_REPLY)
    outcome = await platform.remove("gpu-9")
    assert (type(outcome), outcome.cause) == (Refused, PoolCause.FAILED)
    assert "answered 422: unknown node gpu-9" in outcome.message


async def test_a_secret_in_the_url_stays_out_of_messages(platform):
    platform.fault = lambda seen: web.Response(
        status=404, text=f"Cannot POST {seen.path}?key={seen.query['key']}"
    )
    outcome = await remove_through(f"{platform.url}/hooks/path-secret?key=query-secret")
    assert outcome.cause == PoolCause.MISCONFIGURED
    assert "secret" not in outcome.message


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1:99999/", "http://[::1/", "http://127.0.0.1:x/", "http://:80/"]
)
async def test_a_malformed_url_is_refused(url):
    outcome = await remove_through(url)
    assert (type(outcome), outcome.cause) == (Refused, PoolCause.MISCONFIGURED)
