"""What the controller may rely on, whichever provider it has."""

import asyncio
import time
from dataclasses import replace
from email.utils import formatdate

import pytest
from aiohttp import web

from tests.support.pools.fake_webhook import FakeWebhook
from tests.support.pools.standin import LOSE_REPLY, LOSE_REQUEST, SECRET
from trainwarden.api.meta import Meta
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.api.pools import PoolProvider
from trainwarden.clients.pools import interface, transport
from trainwarden.clients.pools.interface import Machine, PoolRequest
from trainwarden.clients.pools.providers import Providers
from trainwarden.model.cluster import Node, Taint
from trainwarden.model.pool_replies import Done, InProgress, Inventory, Refused, RetryAfter

every = pytest.mark.parametrize("provider", ["webhook", "redfish", "gke", "aks"])
confirming = pytest.mark.parametrize("provider", ["redfish", "gke", "aks"])
powered = pytest.mark.parametrize("provider", ["webhook", "redfish"])
clouds = pytest.mark.parametrize("provider", ["gke", "aks"])
with_and_without_handle = pytest.mark.parametrize("keep_handle", [True, False], ids=["handle", "handle lost"])
faults = pytest.mark.parametrize("fault", [None, LOSE_REPLY, LOSE_REQUEST, 409, 412, 429, 500, 503])


def inject(platform, fault):
    platform.fail_once(web.Response(status=fault) if isinstance(fault, int) else fault)


async def first_outcome(platform, handle=""):
    return await platform.pool.remove(platform.machine(platform.running()[1]), PoolRequest("removal", handle))


@every
@with_and_without_handle
@faults
async def test_removes_the_named_machine_and_no_other(platform, fault, keep_handle):
    first, named, last = platform.running()
    inject(platform, fault)
    assert await platform.remove(named, keep_handle=keep_handle, calls_per_step=2) == Done()
    assert platform.running() == [first, last]
    # As when the operator is killed before it records the end.
    assert await platform.remove(named) == Done()
    platform.settle()
    assert platform.running() == [first, last]


@powered
@with_and_without_handle
@pytest.mark.parametrize("fault", [None, LOSE_REPLY, LOSE_REQUEST])
async def test_powers_on_the_named_machine_and_no_other(platform, fault, keep_handle):
    first, named, last = platform.running()
    await platform.remove(named, "one")
    await platform.remove(last, "two")
    inject(platform, fault)
    assert await platform.power_on(named, keep_handle=keep_handle) == Done()
    assert platform.running() == [first, named]


@clouds
@with_and_without_handle
@faults
async def test_grows_to_the_size_and_no_further(platform, fault, keep_handle):
    inject(platform, fault)
    assert await platform.grow(5, keep_handle=keep_handle, calls_per_step=2) == Done()
    assert len(platform.running()) == 5
    assert await platform.grow(5) == Done()
    platform.settle()
    assert len(platform.created) == 2


@clouds
async def test_shrinks_to_zero_and_grows_again(platform):
    for name in platform.running():
        assert await platform.remove(name, name) == Done()
    assert await platform.pool.inspect([]) == Inventory(0)
    assert await platform.grow(1) == Done()
    assert len(platform.running()) == 1


@clouds
async def test_growing_never_shrinks(platform):
    assert await platform.grow(1) == Done()
    assert not platform.writes


@clouds
async def test_counts_machines_that_have_no_node_yet(platform):
    nodes = platform.nodes()
    assert isinstance(await platform.pool.grow(5, PoolRequest("growth")), InProgress)
    for _ in range(3):
        platform.advance()
        assert await platform.pool.inspect(nodes) == Inventory(5, starting=2)
    assert await platform.pool.inspect(platform.nodes()) == Inventory(5)


@every
async def test_either_powers_on_or_grows_but_not_both(platform, provider):
    keeps_nodes = PoolProvider.model_validate(platform.settings).keeps_nodes
    assert keeps_nodes == (provider in ("webhook", "redfish"))
    other_way = platform.grow(4) if keeps_nodes else platform.power_on(platform.running()[0])
    assert isinstance(await other_way, Refused)
    assert await platform.pool.inspect(platform.nodes()) == Inventory(3)
    assert not platform.writes


@confirming
async def test_is_not_done_until_the_machine_is_gone(platform):
    handle = ""
    for _ in range(3):
        outcome = await first_outcome(platform, handle)
        assert isinstance(outcome, InProgress)
        handle = outcome.handle
    assert len(platform.writes) == 1


@confirming
async def test_refuses_a_node_that_is_not_a_member(platform):
    outsider = Node(Meta("other-vm"), provider_id=platform.provider_id("other-vm"))
    inventory = await platform.pool.inspect([*platform.nodes(), outsider])
    assert inventory == Inventory(3, non_members=frozenset({"other-vm"}))
    for provider_id in (outsider.provider_id, "", "aws:///eu-west-1a/i-0", "gce://lab/../../x"):
        outcome = await platform.pool.remove(Machine("other-vm", provider_id), PoolRequest("removal"))
        assert (type(outcome), outcome.cause) == (Refused, PoolCause.NOT_A_MEMBER)
        assert await platform.pool.check(Machine("other-vm", provider_id)) == outcome
    assert not platform.writes


@every
async def test_a_healthy_pool_passes_the_check_and_has_no_scale_up_to_roll_back(platform):
    assert await platform.pool.check(platform.machine(platform.running()[0])) is None
    assert await platform.pool.cancel_growth() is None
    assert not platform.writes


@clouds
async def test_leaves_an_autoscaled_pool_alone(platform):
    platform.autoscaled = True
    assert "cluster autoscaler" in (await platform.pool.inspect(platform.nodes())).owner
    assert (await platform.remove(platform.running()[0])).cause == PoolCause.AUTOSCALED
    assert (await platform.grow(4)).cause == PoolCause.AUTOSCALED
    assert (await platform.pool.check(platform.machine(platform.running()[0]))).cause == PoolCause.AUTOSCALED
    assert not platform.writes


@every
async def test_detects_an_autoscaler_from_node_labels_and_taints(platform):
    node = platform.nodes()[0]
    labelled = replace(node, meta=Meta(node.name, labels={"karpenter.sh/nodepool": "gpu"}))
    tainted = replace(node, taints=(Taint("DeletionCandidateOfClusterAutoscaler", "1", "PreferNoSchedule"),))
    assert (await platform.pool.inspect([labelled])).owner == "Karpenter"
    assert (await platform.pool.inspect([tainted])).owner == "Cluster Autoscaler"


@pytest.mark.parametrize("settings", [{"autoscaler": {}}, {"providerOfANewerVersion": {}}])
async def test_the_autoscaler_provider_touches_nothing(settings, loopback_only):
    pool = Providers(None, None).open(PoolProvider.model_validate(settings), "v100")
    assert (await pool.inspect([Node(Meta("gpu-0"))])).owner
    machine, request = Machine("gpu-0"), PoolRequest("any")
    for call in (pool.remove(machine, request), pool.power_on(machine, request), pool.grow(2, request)):
        assert (await call).cause == PoolCause.AUTOSCALED
    assert not loopback_only.allowed


@clouds
async def test_waits_for_someone_elses_operation(platform):
    platform.busy = True
    check = await platform.pool.check(platform.machine(platform.running()[0]))
    for outcome in (check, await first_outcome(platform), await platform.pool.grow(4, PoolRequest("growth"))):
        assert (type(outcome), outcome.cause) == (RetryAfter, PoolCause.BUSY)
    assert not platform.writes


@clouds
async def test_reports_an_operation_that_fails(platform):
    platform.operation_error = {"code": "RESOURCE_IN_USE", "message": "A disk is stuck."}
    for outcome in (await platform.remove(platform.running()[0]), await platform.grow(4)):
        assert (type(outcome), outcome.cause) == (Refused, PoolCause.FAILED)
        assert "A disk is stuck" in outcome.message
    assert len(platform.running()) == 3


@clouds
async def test_a_rejected_token_is_not_used_again(platform):
    platform.fail_once(web.Response(status=401), when=lambda seen: True)
    assert (await platform.pool.inspect([])).cause == PoolCause.PERMISSION
    assert (await platform.pool.inspect([])).size == 3
    assert platform.tokens_issued == 2


@every
async def test_honours_retry_after(platform):
    in_ten_minutes = formatdate(time.time() + 600, usegmt=True)
    cases = {
        "42": (42, 42),
        in_ten_minutes: (400, 600),
        "0": (1, 1),
        "9" * 400: (3600, 3600),
        "nan": (15, 15),
    }
    for header, (least, most) in cases.items():
        platform.fail_once(web.Response(status=429, headers={"Retry-After": header}))
        outcome = await first_outcome(platform)
        assert (type(outcome), outcome.cause) == (RetryAfter, PoolCause.THROTTLED)
        assert least <= outcome.seconds <= most


@every
async def test_missing_permission_is_refused_with_a_fix(platform):
    platform.fail_once(web.Response(status=403))
    outcome = await first_outcome(platform)
    assert (type(outcome), outcome.cause) == (Refused, PoolCause.PERMISSION)
    assert any(word in outcome.message for word in ("Check", "Grant"))


@every
async def test_an_error_while_polling_a_removal_is_not_a_refusal(platform):
    machine = platform.machine(platform.running()[1])
    platform.fail_once(LOSE_REPLY)
    handle = (await platform.pool.remove(machine, PoolRequest("removal"))).handle
    platform.fault = lambda seen: web.Response(status=403)
    outcome = await platform.pool.remove(machine, PoolRequest("removal", handle))
    assert (type(outcome), outcome.cause) == (RetryAfter, PoolCause.PERMISSION)


@every
@pytest.mark.parametrize("status", [302, 307])
async def test_follows_no_redirect(platform, serve, status):
    elsewhere = await serve(FakeWebhook())
    platform.fault = lambda seen: web.Response(status=status, headers={"Location": elsewhere.url})
    outcome = await first_outcome(platform)
    assert (type(outcome), outcome.cause) == (Refused, PoolCause.MISCONFIGURED)
    assert "redirect" in outcome.message
    assert not elsewhere.seen


@every
async def test_quotes_a_server_briefly_and_without_secrets(platform):
    def echo(seen):
        message = f"bad \x1b[31m{seen.headers['Authorization']} or {SECRET}\n" + "x" * 100_000
        return web.json_response({"error": {"code": "Bad", "message": message}}, status=400)

    platform.fault = echo
    message = (await first_outcome(platform)).message
    assert "[hidden]" in message
    assert SECRET not in message
    assert platform.seen[0].headers["Authorization"].split()[1] not in message
    assert message.isprintable()
    assert len(message) < 800


@confirming
@pytest.mark.parametrize(
    "body", [b"<html>Sign in</html>", b"{}", b"[]", b"\xff", b"[" * 100_000], ids=range(5)
)
async def test_a_reply_that_is_not_the_apis_changes_nothing(platform, body):
    platform.fault = lambda seen: web.Response(body=body)
    assert (await first_outcome(platform)).cause == PoolCause.MISCONFIGURED
    assert not platform.writes


@confirming
async def test_limits_the_size_of_a_reply(platform):
    platform.fault = lambda seen: web.Response(body=b'{"a": "' + b"x" * 2 * transport.MAX_REPLY + b'"}')
    assert "too large" in (await first_outcome(platform)).message


@every
async def test_a_server_that_is_down_is_tried_again(platform):
    await platform.stop()
    outcome = await first_outcome(platform)
    assert (type(outcome), outcome.cause) == (RetryAfter, PoolCause.UNREACHABLE)
    assert "Connection refused" in outcome.message


@every
@pytest.mark.parametrize(
    "limit", [(transport, "TIMEOUT"), (interface, "_CALL_TIMEOUT")], ids=["request", "call"]
)
async def test_a_server_that_hangs_times_out(platform, monkeypatch, limit):
    monkeypatch.setattr(*limit, 0.05)
    platform.serve = lambda seen: asyncio.Event().wait()
    outcome = await first_outcome(platform)
    assert isinstance(outcome, InProgress | RetryAfter)
    assert "0.05 s" in outcome.message


@powered
async def test_a_missing_secret_shows_before_any_drain(platform):
    platform.kube.secrets.clear()
    outcome = await platform.pool.inspect(platform.nodes())
    assert (type(outcome), outcome.cause) == (Refused, PoolCause.MISCONFIGURED)
    assert "Secret trainwarden/login does not exist" in outcome.message


@powered
async def test_trusts_a_private_ca_only_when_told_to(provider, make_platform, serve, certificate):
    pem, tls = certificate
    platform = await serve(make_platform(provider), tls)
    assert "certificate that is not trusted" in (await platform.remove("gpu-0")).message
    platform.options["ca"] = {"name": "login", "key": "password"}
    assert "holds no certificate" in (await platform.remove("gpu-0")).message
    assert not platform.seen
    platform.kube.secrets["login"]["ca.crt"] = pem
    platform.options["ca"] = {"name": "login", "key": "ca.crt"}
    assert await platform.remove("gpu-0") == Done()
