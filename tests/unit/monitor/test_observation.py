"""Idle time, pods' GPUs, faults and progress, round by round on a fake clock."""

from dataclasses import replace

import pytest

from tests.support.monitor.records import NVIDIA, node_of, pod_of, spec_of
from tests.support.monitor.rounds import Rounds, holder
from trainwarden.api.monitor_spec import Reclaim
from trainwarden.decisions.monitor import reclaim
from trainwarden.decisions.monitor.exporters import EXPORTERS
from trainwarden.decisions.monitor.faults import active_faults
from trainwarden.decisions.monitor.queries import detail_queries, sample_queries
from trainwarden.model.workloads import DEPLOYMENTS, Workload

XID, ECC, POWER = "DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "DCGM_FI_DEV_POWER_USAGE"
XID_COUNT, REMAPPED = "DCGM_EXP_XID_ERRORS_COUNT", "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS"
ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"


def test_idle_time_runs_from_the_first_quiet_sample():
    assert Rounds().run(300, (0, 50)).run(630).quiet == 600


def test_two_samples_are_not_enough():
    assert Rounds().run(60).quiet == 0


def test_a_gap_in_the_samples_starts_idle_time_afresh():
    rounds = Rounds().run(900).run(150, (0, None))
    assert rounds.quiet == 0
    assert rounds.run(120).quiet == 90


def test_silence_adds_no_idle_time():
    assert Rounds().run(330).run(90, (None, None)).quiet == 300


def test_a_short_outage_is_made_up_for_and_hides_no_burst():
    assert Rounds().run(630).run(60, read=False).quiet == 0
    assert Rounds().run(630).run(60, read=False).run(30).quiet == 690
    assert Rounds().run(630).run(30, (80, 0), read=False).run(60, read=False).run(30).quiet == 60


def test_a_long_outage_is_not_evidence():
    assert Rounds().run(900).run(600, read=False).run(30).quiet <= 150


def test_old_rounds_expire():
    rounds = Rounds().run(900)
    rounds.now += 120
    assert rounds.quiet == 0


def test_idle_gpu_hours_count_only_what_was_seen_idle():
    assert Rounds().run(630, (0, 99)).run(3600, (0, 99)).observation.idle_gpu_seconds == 3600


def test_each_pod_is_judged_by_its_own_gpus():
    rounds = Rounds(holder("idler"), holder("worker"), holders=("idler", "worker")).run(330, (0, 90))
    assert (rounds.gpus("idler").idle_seconds, rounds.gpus("worker").idle_seconds) == (300, 0)


def test_without_pod_labels_every_gpu_may_be_the_pods():
    assert Rounds(holder("one"), holder("two")).run(330, (0, 90)).gpus("one").idle_seconds == 0
    assert Rounds(holder("one"), holder("two")).run(330).gpus("one").idle_seconds == 300
    assert Rounds(holder("one")).run(330, (0, None)).gpus("one") is None


def test_a_time_slicing_pod_may_be_on_a_gpu_labelled_with_another():
    node = node_of("a", {NVIDIA: 8}, {"nvidia.com/gpu.replicas": "4"})
    rounds = Rounds(holder("named"), holder("unnamed"), node=node, holders=("", "named")).run(330, (0, 90))
    assert rounds.gpus("unnamed").idle_seconds == 0


def test_a_new_pod_inherits_no_idle_time():
    rounds = Rounds(holder("lab-0"), holders=("lab-0", "")).run(900)
    rounds.pods = [replace(rounds.pods[0], meta=replace(rounds.pods[0].meta, uid="another"))]
    assert rounds.run(60).gpus("lab-0").idle_seconds == 30


def test_a_gpu_that_waits_at_full_utilisation_is_not_at_working_power():
    rounds = Rounds(holder("rank", 2))
    assert not rounds.run(60, (0, 0), {POWER: 70}).gpus("rank").working_power
    assert rounds.run(60, (100, 100), {POWER: 600}).gpus("rank").working_power
    assert not rounds.run(60, (100, 100), {POWER: 120}).gpus("rank").working_power


@pytest.mark.parametrize(
    ("history", "fault"),
    [
        ([{XID: 0}, {XID: 79}], "XID 79"),
        ([{}, {XID: 48}], "XID 48"),
        ([{XID: 13}, {XID: 119}], "XID 119"),
        ([{XID: 0}, {XID: 154}], "XID 154"),
        ([{XID: 79}, {XID: 154}], ""),
        ([{XID_COUNT: 0}, {XID: 45, XID_COUNT: 1}], "calls for a reset"),
        ([{REMAPPED: 2}, {XID: 45, REMAPPED: 3}], "ECC"),
        ([{REMAPPED: 2}, {REMAPPED: 2}], ""),
        ([{ECC: 2}, {ECC: 3}], "ECC"),
        ([{"gpu_health": 1}, {"gpu_health": 0}], "unhealthy"),
        ([{"gpu_ecc_uncorrect_total": 0}, {"gpu_ecc_uncorrect_total": 1}], "ECC"),
        *[([{XID: 0}, {XID: code}], "") for code in (13, 31, 43, 45, 63, 68, 92, 94, 109)],
        ([{XID: 79}, {XID: 79}], ""),
        ([{XID: 79}, {}, {XID: 79}], ""),
        ([{}, {ECC: 3}], ""),
        ([{"DCGM_FI_DEV_GPU_TEMP": None, "gpu_used_vram": 1}, {XID: 48}], ""),  # its exporter was down
        ([{ECC: 3}, {ECC: 0}], ""),
        ([{ECC: 0}, {ECC: 9223372036854775794}], ""),
        ([{"gpu_health": 0}, {"gpu_health": 0}], ""),
    ],
)
def test_only_a_new_hardware_fault_is_blamed_and_only_on_its_gpus_pod(history, fault):
    rounds = Rounds(holder("on-it"), holder("beside"), holders=("on-it", "beside"))
    for details in history:
        rounds.run(30, (90, 90), details)
    assert len(rounds.observation.new_faults) == bool(fault)
    blamed = rounds.run(30, (90, 90), history[-1]).gpus("on-it").fault
    assert fault in blamed
    assert bool(blamed) == bool(fault)
    assert not rounds.gpus("beside").fault


def test_one_bad_poll_of_amds_exporter_passes_and_a_lasting_one_persists():
    rounds = Rounds(holder("rank", 2)).run(60, (98, 98), {"gpu_health": 1})
    blip = rounds.run(90, (98, 98), {"gpu_health": 0}).gpus("rank")
    assert (blip.fault_may_be_transient, blip.fault_persists) == (True, False)
    assert not rounds.run(30, (98, 98), {"gpu_health": 1}).gpus("rank").fault
    assert not rounds.run(30, (98, 98), {"gpu_health": 0}).run(300, (98, 98)).gpus("rank").fault_persists
    assert rounds.run(30, (98, 98), {"gpu_health": 0}).gpus("rank").fault_persists


def test_a_count_of_recent_xids_going_back_to_zero_repairs_nothing():
    rounds = Rounds().run(30, details={XID_COUNT: 0}).run(30, details={XID_COUNT: 1})
    faults = rounds.observation.new_faults
    rounds.run(330, details={XID_COUNT: 0})
    assert active_faults(faults, {"a": rounds.node}, rounds.observation.nodes, rounds.now)


@pytest.mark.parametrize("name", [ENERGY, "gpu_energy_consumed", "nvidia_smi_energy_joules_total"])
def test_a_stuck_exporters_last_zero_is_not_idleness(name):
    def rising(now):
        return 1e14 + now

    rounds = Rounds(holder("pod", 2)).run(630, details={name: rising})
    assert rounds.gpus("pod").idle_seconds == 600
    rounds.run(3 * 3600, details={name: rising(rounds.now)})
    assert rounds.gpus("pod") is None
    assert not reclaim.idle_pods(Reclaim(), rounds.pods, rounds.observation)
    assert "exporter is stuck" in rounds.observation.nodes["a"].problem
    assert rounds.run(120, details={name: rising}).gpus("pod").idle_seconds == 90


def test_idle_time_needs_a_rise_of_the_energy_counter_only_where_there_is_one():
    assert Rounds().run(120, details={ENERGY: 5}).quiet == 0
    assert Rounds().run(630, details={ENERGY: 0}).quiet == 600
    assert Rounds().run(630, details={ENERGY: 9223372036854775794}).quiet == 600
    assert Rounds().run(630, details={ENERGY: lambda now: now // 60}).quiet == 600


def test_the_counters_that_are_off_are_named():
    default = {"DCGM_FI_DEV_FB_USED": 0, "DCGM_FI_DEV_FB_RESERVED": 500, ENERGY: 1}
    assert Rounds().run(30, details=default).observation.missing_metrics == (XID_COUNT, ECC)
    assert not Rounds().run(30, details={**default, XID_COUNT: 0, ECC: 0}).observation.missing_metrics


def test_a_fault_is_blamed_even_if_the_gpu_stops_reporting():
    rounds = Rounds(holder("rank"), holders=("rank", "")).run(60, (90, 0)).run(180, (None, 0), {XID: 79})
    assert "XID 79" in rounds.gpus("rank").fault


def test_a_pod_that_came_later_is_not_blamed():
    rounds = Rounds(holders=("late", "")).run(60)
    rounds.pods = [holder("late")]
    assert not rounds.run(30, details={XID: 79}).gpus("late").fault
    assert rounds.observation.new_faults


def test_a_node_is_avoided_until_reset_restart_or_a_day_later():
    rounds = Rounds().run(30).run(30, details={XID: 79})
    faults = rounds.observation.new_faults

    def active(node=rounds.node, later=0):
        return active_faults(faults, {"a": node}, rounds.observation.nodes, rounds.now + later)

    rounds.run(30, details={XID: 13})
    assert active()
    assert not active(later=86_401)
    assert not active(replace(rounds.node, ready_changed=rounds.now))
    rounds.run(30, details={XID: 0})
    assert not active()


def test_queried_progress_is_a_change_and_quiet_time_needs_answers():
    rounds = Rounds().run(60, progress=[1])

    def progress():
        return rounds.evidence.job_progress["team", "bert"]

    assert (progress().changed, progress().quiet_seconds) == (None, 30)
    changed = rounds.run(30, progress=[2]).now
    rounds.run(60, progress=[2, "NaN"])
    assert (progress().changed, progress().quiet_seconds) == (changed, 60)
    assert rounds.run(30, read=False).evidence.progress_unknown
    assert not rounds.evidence.job_progress
    rounds.run(30, progress=[2])
    assert (progress().changed, progress().quiet_seconds) == (changed, 0)


@pytest.mark.parametrize(
    ("pod", "reclaimed"),
    [
        (holder("pod"), True),
        (holder("pod", labels={"trainwarden.dev/job": "bert"}, owner="Job"), False),
        (holder("pod", labels={"trainwarden.dev/job": "bert"}), True),
        (holder("pod", annotations={"trainwarden.dev/keep": "true"}), False),
        (holder("pod", owner="DaemonSet"), False),
        (holder("pod", annotations={"kubernetes.io/config.mirror": "1"}), False),
        (holder("gpu-reservation-a-x"), False),
        (holder("pod", phase="Pending"), False),
        (holder("pod", 0, device_claims=("",), has_unknown_claims=True), False),
    ],
)
def test_which_pods_are_reclaimed(pod, reclaimed):
    rounds = Rounds(pod).run(2 * 3600)
    assert bool(reclaim.idle_pods(Reclaim(), rounds.pods, rounds.observation)) == reclaimed


@pytest.mark.parametrize(
    ("annotations", "due"),
    [
        ({}, True),
        ({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}, False),
        ({"karpenter.sh/do-not-disrupt": "true"}, False),
        ({"karpenter.sh/do-not-disrupt": "8h"}, False),
        ({"karpenter.sh/do-not-disrupt": "1.5h"}, True),
    ],
)
def test_a_pod_with_an_autoscalers_opt_out_is_only_warned(annotations, due):
    rounds = Rounds(holder("pod", annotations=annotations, started=10_000)).run(2 * 3600 + 60)
    rules = Reclaim(action="Release")
    [idle] = reclaim.idle_pods(rules, rounds.pods, rounds.observation)
    assert reclaim.is_due(rules, idle, 0, rounds.now) == due
    warning = reclaim.warning(rules, idle, Workload(DEPLOYMENTS, idle.pod.meta), dry_run=False)
    assert ("left to you" in warning.message) != due


def test_nobody_is_released_without_the_full_notice():
    rules, idle = Reclaim(action="Release"), reclaim.IdlePod(holder("pod"), 86_400)
    assert [reclaim.is_due(rules, idle, warned, 1000) for warned in (None, 101, 100)] == [False, False, True]
    assert not reclaim.is_due(Reclaim(), idle, 0, 1000)


def test_a_round_has_a_fixed_number_of_queries_of_one_metric_each():
    queries = [*sample_queries(spec_of(), 150), *detail_queries(spec_of(), 150, EXPORTERS[:1], ["node"])]
    assert len(queries) == 37
    assert all(query.text.count(query.metric.name) == 1 and "__name__" not in query.text for query in queries)


def test_a_workload_is_released_only_when_every_pod_of_it_is_due():
    rolling_out = Workload(DEPLOYMENTS, holder("web").meta, replicas=1, pods=2)
    assert [reclaim.may_release(rolling_out, due) for due in (1, 2)] == [False, True]
    assert not reclaim.may_release(replace(rolling_out, foreign_owner="InferenceService"), 2)


def test_a_pod_on_the_gpu_that_is_left_is_not_blamed():
    rounds = Rounds(holder("beside"), holders=("", "beside")).run(60, (0, 90))
    rounds.node = node_of("a", {NVIDIA: 1})
    assert not rounds.run(30, (0, 90), {XID: 79}).gpus("beside").fault
    assert rounds.observation.new_faults


def test_a_cards_own_series_says_nothing_of_a_pod_on_its_slice():
    mig = {"nvidia.com/mig-1g.5gb": 1}
    rounds = Rounds(pod_of("lab", "a", mig), node=node_of("a", mig), holders=("lab", "")).run(600)
    assert rounds.gpus("lab") is None
