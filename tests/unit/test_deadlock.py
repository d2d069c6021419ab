"""What the ranks' collectives prove, and whom they point to."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainwarden.decisions.stall.deadlock import find_deadlock
from trainwarden.decisions.stall.explanation import explain
from trainwarden.decisions.stall.ranks import WorkerWait
from trainwarden.protocol.waits import Collective, Entered, RankWait, WaitKind


def call(group, sequence, operation="all_reduce", shape="", ranks=3):
    return Collective(group, sequence, operation, shape, 0, ranks, 1)


def rank(number, *pending, kind=WaitKind.PEERS, **entered):
    entered |= {each.group: each.sequence for each in pending}
    groups = tuple(Entered(*each) for each in entered.items())
    return WorkerWait(number, RankWait((number,), kind, "busy", "a.py:1", 10, 0, pending, groups))


ENDED = rank(2, kind=WaitKind.ENDED)
PROVEN = {
    "another operation": (
        [rank(0, call("a", 5)), rank(1, call("a", 5)), rank(2, call("a", 5, "broadcast"))],
        2,
    ),
    "another size": ([rank(n, call("a", 5, shape=f"{9 if n else 8} x Float")) for n in range(3)], 0),
    "a cycle": ([rank(0, call("a", 5), b=1), rank(1, call("b", 2), a=4), rank(2, call("a", 5), b=1)], 1),
    "a cycle beside an unseen rank": ([rank(0, call("a", 5), b=1), rank(1, call("b", 2), a=4)], None),
    "a rank that has ended": ([rank(0, call("a", 5)), rank(1, call("a", 5)), ENDED], 2),
}
NOT_PROVEN = {
    "all in the same one": [rank(n, call("a", 5)) for n in range(3)],
    "NCCL's barrier is a sum": [rank(0, call("a", 5, "all_reduce_barrier")), rank(1, call("a", 5))],
    "two spellings": [rank(0, call("a", 5, "_all_gather_base")), rank(1, call("a", 5, "all_gather"))],
    "an unknown operation": [rank(0, call("a", 5, "coalesced")), rank(1, call("a", 5))],
    "a send and its receive": [rank(0, call("a", 0, "send 0->1")), rank(1, call("a", 0, "recv 1<-0"))],
    "a stopped rank": [rank(0, call("a", 5)), rank(1, kind=WaitKind.STOPPED)],
    "a rank that is saving": [*PROVEN["a cycle beside an unseen rank"][0], rank(2, kind=WaitKind.SAVING)],
    "a root that is ahead": [rank(0, call("b", 1), a=5), rank(1, call("a", 5, "broadcast"), b=0)],
    "an overwritten record": [rank(0, call("a", 5)), rank(1, call("b", 2), a=4)],
    "one of two may still end": [rank(0, call("a", 5), call("c", 1), b=1), rank(1, call("b", 2), a=4, c=1)],
    "a root that has done its part": [rank(0, call("a", 5, "broadcast")), ENDED],
    "torchrun will restart it": [rank(0, call("a", 5)), WorkerWait(2, replace(ENDED.wait, is_elastic=True))],
}


@pytest.mark.parametrize(("waiters", "suspect"), PROVEN.values(), ids=PROVEN)
def test_a_proof_and_its_suspect(waiters, suspect):
    assert find_deadlock(waiters).seconds == 10
    assert explain(waiters).worker == suspect


@pytest.mark.parametrize("waiters", NOT_PROVEN.values(), ids=NOT_PROVEN)
def test_what_could_still_end_is_no_proof(waiters):
    assert find_deadlock(waiters) is None


@settings(derandomize=True, max_examples=300)
@given(
    st.lists(st.sampled_from("abc"), min_size=1, max_size=8),
    st.lists(st.integers(0, 7), min_size=3, max_size=3),
)
def test_ranks_anywhere_in_the_same_program_are_never_deadlocked(program, positions):
    def at(number, position):
        done = program[: position % len(program) + 1]
        return rank(
            number, call(done[-1], done.count(done[-1])), **{group: done.count(group) for group in "abc"}
        )

    assert find_deadlock([at(*each) for each in enumerate(positions)]) is None


def test_a_tenants_huge_groups_cost_little_and_its_text_is_bounded():
    waiters = [rank(n, call(f"group-{n}" + "x" * 300, 1, ranks=2**50)) for n in range(4000)]
    assert find_deadlock(waiters) is None
    assert len(explain(waiters).description) <= 700
