"""The collector's measurements, second by second on a fake clock, and the form in which they travel."""

import json
import math
import re
from dataclasses import replace
from ipaddress import ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainwarden.collector import metrics
from trainwarden.collector.attempt import AttemptCounters
from trainwarden.collector.links import LinkMeter
from trainwarden.collector.measurements import MeasurementTracker
from trainwarden.collector.progress import Line, parse_line
from trainwarden.collector.sample import Sample
from trainwarden.collector.sockets import TcpSocket
from trainwarden.collector.storage import StorageProbe
from trainwarden.collector.traffic import Traffic, TrafficMeter
from trainwarden.protocol import measurements, profiles
from trainwarden.protocol.measurements import Link, MeasurementReport, Measurements, Split, VolumeUsage
from trainwarden.protocol.shared_files import LauncherReport, ProcessStats, ProcessUsage
from trainwarden.protocol.state import WorkerState
from trainwarden.protocol.waits import RankWait


class Pod:
    def __init__(self, ranks=1, probes=()):
        self.now, self.counters = 100.0, AttemptCounters()
        self.stats = {pid: ProcessStats(rank=pid) for pid in range(ranks)}
        self.sockets, self.launcher = list, lambda: None
        self.measuring = MeasurementTracker(self, LinkMeter(lambda: self.sockets()), probes)

    def read(self):
        return Traffic(*(int(self.now * rate) for rate in (1000, 2000, 30, 40, 90, 10)))

    def run(self, seconds, steps=10, lines=(), **added):
        """`added` is to each rank's counters, every second."""
        for _ in range(seconds):
            self.now += 1
            self.counters.optimizer_steps += steps
            for pid, stats in self.stats.items():
                changes = {"steps": steps, "sampled_seconds": 1, **added}
                counted = {name: getattr(stats, name) + value for name, value in changes.items()}
                self.stats[pid] = stats._replace(sampled_at=self.now, **counted)
            self.measuring.observe(
                Sample(self.now, self.launcher(), dict(self.stats), lines=lines), self.counters
            )
        report = self.measuring.report()
        assert MeasurementReport.decode(report.encode()) == report
        return report.recent

    def socket(self, cookie, peer, busy, rate=1e6, held_back=0, source="10.0.0.1"):
        """One that has always sent at that rate, and received half as much."""
        ends = (ip_address(source).packed, ip_address(peer).packed)
        rates = (7, rate, rate / 2, 700, busy * 1e6, held_back * 1e6)
        return TcpSocket(cookie, *ends, 2000, *(int(self.now * each) for each in rates))

    def report(self, waits, throttled):
        """The launcher's, where each process has always waited for a CPU for its share of the time."""
        processes = {pid: ProcessUsage(False, 0, 0, cpu_wait=self.now * wait) for pid, wait in waits.items()}
        report = LauncherReport(1, True, 1, None, False, 0, 0, 0, 0, 0, self.now, processes)
        return replace(report, cpu_periods=self.now * 10, throttled_periods=self.now * 10 * throttled)

    def hook_reads(self, *losses):
        for loss in losses:
            self.stats[0] = self.stats[0]._replace(loss=loss, loss_readings=self.now)
            recent = self.run(10)
        return recent


def test_the_split_and_the_rates_are_of_the_last_half_minute():
    pod = Pod(ranks=2)
    assert pod.run(25).step_seconds is None
    pod.run(100, steps=20)
    recent = pod.run(36, data_seconds=0.5, communication_seconds=0.2, checkpoint_seconds=0.1)
    assert (recent.window, recent.step_seconds, recent.best_step_seconds) == (30, 0.1, 0.05)
    assert recent.ranks == (Split(0, 0.5, 0.2, 0.1), Split(1, 0.5, 0.2, 0.1))
    assert recent.ranks[0].compute == pytest.approx(0.2)
    assert (recent.ethernet_sent, recent.rdma_received, recent.retransmitted) == (1000, 40, 0.1)


def test_collectives_are_counted_by_the_step():
    pod = Pod()
    assert pod.run(40).ranks[0].collectives is None
    pod.stats[0] = pod.stats[0]._replace(collective_size=1000, are_collectives_timed=1)
    pod.run(40, collectives=30, collective_sampled_seconds=1, collective_seconds=0.1, steps=20)
    recent = pod.run(40, collectives=30, collective_sampled_seconds=1, collective_seconds=0.6)
    assert recent.ranks == (Split(collectives=3, collective_bytes=3000, in_collectives=0.6),)
    assert recent.collectives_timed and recent.best_in_collectives == 0.1


def test_a_wait_for_a_cpu_is_not_computing():
    pod = Pod()
    pod.launcher = lambda: pod.report({0: 0.4, 7: 0.8}, throttled=0.5)
    recent = pod.run(41, data_seconds=0.1)
    assert (recent.ranks[0].cpu_wait, recent.cpu_wait, recent.cpu_throttled) == (0.4, 0.8, 0.5)
    assert recent.ranks[0].compute == pytest.approx(0.5)
    assert pod.measuring.workload.seconds_in == pytest.approx(
        {"data_wait": 4, "communication": 0, "checkpoint": 0, "cpu_wait": 16, "compute": 20}
    )
    pod.launcher = lambda: pod.report({0: -1}, throttled=1e200)
    recent = pod.run(40)
    assert (recent.ranks[0].cpu_wait, recent.cpu_wait, recent.cpu_throttled) == (None, None, 1)


def test_a_link_is_all_connections_that_carry_data_to_one_host():
    pod = Pod()
    pod.sockets = lambda: [
        pod.socket(1, "10.0.0.2", busy=0.25),
        pod.socket(2, "10.0.0.2", busy=0.5),
        pod.socket(3, "10.0.0.3", busy=0.9, held_back=0.8),
        pod.socket(4, "10.0.0.4", busy=0.9, rate=500),  # heartbeats
        pod.socket(5, "10.0.0.1", busy=0.9),
        pod.socket(6, "127.0.0.2", busy=0.9, source="127.0.0.1"),
        pod.socket(7, "8.8.8.8", busy=0.9),
    ]
    recent = pod.run(40)
    assert recent.links == (
        Link("10.0.0.2", sent=2e6, received=1e6, busy=0.5, round_trip=0.002, retransmitted=0.01),
        Link("10.0.0.3", sent=1e6, received=5e5, busy=0.1, round_trip=0.002, retransmitted=0.01),
    )
    assert (recent.addresses, recent.best_link_busy) == (("10.0.0.1",), 0.5)
    pod.sockets = list
    assert pod.run(40).links == ()


def test_among_1024_workers_the_slow_link_is_kept_and_the_series_stay_few():
    pod, peers, readings = Pod(), set(), []
    addresses = [ip_address(f"fd00::{n + 2:x}").packed for n in range(1024)]

    def sockets():
        readings.append(pod.now)
        fast, slow = (pod.socket(0, "fd00::2", busy, source="fd00::1") for busy in (0.1, 0.6))
        return [
            (slow if n in slowest else fast)._replace(cookie=n, peer=addresses[n % 1024]) for n in range(2048)
        ]

    pod.sockets = sockets
    for first in range(500, 550, 10):
        slowest = range(first, first + measurements.MAX_LINKS)
        recent = pod.run(90)
        assert [link.peer for link in recent.links] == [f"fd00::{n + 2:x}" for n in slowest]
        text = metrics.render(WorkerState(), pod.counters, pod.measuring).decode()
        peers.update(re.findall('peer="(.+)"', text))
    assert len(peers) == 32 and readings[1] - readings[0] == 30


@pytest.mark.parametrize("pause", [8, 20, 90, 600])
def test_one_checkpoint_is_never_much_over_a_fifth_of_a_window(pause):
    pod = Pod()
    pod.run(1000)
    seen = [pod.run(1, steps=0, checkpoint_seconds=1) for _ in range(pause)] + [pod.run(1) for _ in range(60)]
    assert 0.1 < max(split.checkpoint for recent in seen for split in recent.ranks) <= 0.21
    assert seen[-1].ranks == (Split(),)


def test_slow_steps_stretch_the_window():
    pod = Pod()
    for _ in range(8):
        pod.run(1, steps=1)
        recent = pod.run(19, steps=0, data_seconds=1)
    assert (recent.window, recent.step_seconds, recent.ranks[0].data_wait) == (100, 20, 0.95)


def test_only_a_run_of_bad_readings_adds_up():
    pod = Pod()
    recent = pod.hook_reads(2, math.inf, 1, math.nan, 1)
    assert (recent.non_finite_readings, recent.non_finite_for, recent.loss) == (2, 0, 1)
    recent = pod.hook_reads(math.nan, math.nan, math.nan)
    assert (recent.non_finite_for, recent.same_loss_for, recent.loss) == (20, 0, None)
    assert pod.hook_reads(199, 201, 1e9, 1e12).exploded_for == 20
    assert pod.hook_reads(1, 1, 1).same_loss_for == 20
    assert pod.run(100).same_loss_for == 20  # no reading, no evidence


def test_the_scripts_own_numbers_win_and_start_the_history_afresh():
    pod = Pod()
    pod.hook_reads(0.001)
    line = parse_line(b'{"loss": 500, "lr": 0, "grad_norm": 3, "val/acc": 0.5, "a b": 1, "tag": "x"}')
    pod.run(3, lines=[line])
    recent = pod.hook_reads(0.002)
    assert (recent.loss, recent.gradient_norm, recent.no_updates_for, recent.exploded_for) == (500, 3, 2, 0)
    report = pod.measuring.report()
    assert {point.loss for point in report.losses} == {500}
    assert [(each.name, each.value) for each in report.reported] == [("val/acc", 0.5)]


def test_the_history_the_series_and_the_replies_are_bounded():
    probes = [
        StorageProbe('"\\\n' * 40 + str(n), "/", may_read=False, holds_checkpoints=False) for n in range(8)
    ]
    for probe in probes:
        probe.volume = lambda now, probe=probe: VolumeUsage(probe._name, 0.1)
    pod = Pod(ranks=40, probes=probes)
    for second in range(1000):
        line = Line(loss=-1e-200 / (second + 3), gradient_norm=1, reported=((f"{second:064}", 1 / 3),))
        pod.now += 1
        pod.measuring.observe(Sample(pod.now, lines=[line]), AttemptCounters(step=second))
    address = "fd12:3456:789a:bcde:f012:3456:789a:{:x}".format
    pod.sockets = lambda: [
        pod.socket(n, address(0x1000 + n), 1 / 3, rate=1e10 / 3, source=address(0x2000 + n))
        for n in range(20)
    ]
    pod.launcher = lambda: pod.report(dict.fromkeys(pod.stats, 1 / 3), throttled=1 / 3)
    added = ("data_seconds", "communication_seconds", "collective_seconds", "collective_size")
    recent = pod.run(40, collectives=1e4 / 3, collective_sampled_seconds=1, **dict.fromkeys(added, 1 / 3))
    steps = [point.step for point in pod.measuring.report().losses]
    assert (steps[0], steps[-1]) == (0, 999) and 120 <= len(steps) <= measurements.MAX_LOSSES
    state = WorkerState(
        attempt=1, step=1, total_steps=1, loss=1, still=1, checkpoint_age=1, measurements=recent
    )
    assert WorkerState.decode(state.encode()) == state and len(state.encode()) < 9 * 1024
    # What healing needs has the first claim on the room.
    waits = tuple(RankWait((rank,), detail="d" * 250, place="p" * 250) for rank in range(16))
    crowded = WorkerState.decode(replace(state, waits=waits).encode())
    assert crowded.waits == waits and crowded.measurements.volumes and not crowded.measurements.links
    text = metrics.render(state, AttemptCounters(batches=1), pod.measuring).decode()
    series = [line for line in text.splitlines() if line[0] != "#"]
    assert all(line.startswith("trainwarden_worker_") for line in series)
    assert sum("_reported{" in line for line in series) == 20 and len(series) <= 135 + 20


def test_traffic_leaves_out_loopback_and_counts_rdma_in_bytes(tmp_path):
    row = "{}: {} 0 0 0 0 0 0 0 {} 0 0 0 0 0 0 0\n".format
    (tmp_path / "dev").write_text("\n\n" + row("    lo", 900, 900) + row("eth0", 1, 2) + row("net1", 10, 20))
    (tmp_path / "snmp").write_text("Tcp: MaxConn OutSegs RetransSegs\nTcp: -1 70 7\n")
    for card, files in {
        "mlx5_0": {"counters/port_xmit_data": 100, "counters/port_rcv_data": 200, "hw_counters/tx_bytes": 9},
        "mlx5_1": dict.fromkeys(("counters/port_xmit_data", "counters/port_rcv_data"), "N/A (no PMA)"),
        "efa_0": {"hw_counters/tx_bytes": 5, "hw_counters/rx_bytes": 6},
        "shared": {"rate": 400},  # as a pod with a network of its own sees the node's devices
    }.items():
        for name, value in files.items():
            (path := tmp_path / card / "ports/1" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
    assert TrafficMeter(str(tmp_path), str(tmp_path)).read() == Traffic(22, 11, 405, 806, 70, 7)
    assert TrafficMeter("/nowhere", "/nowhere").read() == Traffic()


@pytest.mark.parametrize(
    "fields",
    [
        {"ranks": [{}] * 17},
        {"ranks": [{"data_wait": 1.5}]},
        {"ranks": [{"in_collectives": 1.5}]},
        {"links": [{}] * 9},
        {"links": [{"busy": 2}]},
        {"addresses": ["\x1b[2J"]},
        {"volumes": [{"path": "\x1b[2J"}]},
        {"step_seconds": math.nan},
        {"window": 10**400},
        {"window": None},
        {"non_finite_readings": True},
        [],
    ],
    ids=lambda fields: str(fields)[:30],
)
def test_bad_measurements_are_refused_and_spoil_nothing_else(fields):
    with pytest.raises(ValueError, match="wrong type or out of range"):
        MeasurementReport.decode(json.dumps({"version": 1, "recent": fields}).encode())
    reply = json.dumps({"version": 1, "steps": 3, "measurements": fields}).encode()
    assert WorkerState.decode(reply) == WorkerState(steps=3)


def test_an_older_pod_has_none_and_a_newer_one_may_have_more():
    assert WorkerState.decode(b'{"version": 1}').measurements is None
    newer = b'{"version": 1, "measurements": {"window": 30, "later": [1]}}'
    assert WorkerState.decode(newer).measurements == Measurements(window=30)


@settings(derandomize=True, max_examples=100)
@given(st.floats(), st.floats(), st.floats(), st.integers(0, 2**53 - 1))
def test_whatever_a_script_reports_can_travel(loss, norm, rate, step):
    pod = Pod()
    pod.counters.step = step
    pod.run(2, lines=[Line(step, loss=loss, gradient_norm=norm, learning_rate=rate, reported=(("x", loss),))])


def test_a_profile_is_picked_out_of_a_busy_log():
    log = """\
[trainwarden] profile 6: 9 rank 0 synchronous
50%|##[trainwarden] profile 7: 9 rank -1 asynchronous
[trainwarden] profile 7: 9 frame 0 1 <module> /my app/train.py
a line of the user's
[trainwarden] profile 7: 9 stack 3000 communication 0,44
[trainwarden] profile 7: 9 stack 1000 later -
[trainwarden] profile 7: 8 stack 1000 compute 0
"""
    [profile] = profiles.parse(log, 7)
    assert (profile.rank, profile.asynchronous, profile.seconds) == (None, True, 4)
    assert profile.share(profiles.ProfilePhase.COMMUNICATION) == 0.75
    assert [[frame.file for frame in stack.frames] for stack in profile.stacks] == [["/my app/train.py"], []]
