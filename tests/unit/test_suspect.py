from trainwarden.decisions.stall.suspect import Suspect, find_suspect
from trainwarden.protocol.stacks import Activity, Frame, RankStack

TORCH = "/usr/lib/python3.11/site-packages/torch"
BACKWARD = (
    Frame(f"{TORCH}/graph.py", 1, "_engine_run_backward"),
    Frame(f"{TORCH}/_tensor.py", 2, "backward"),
)


def own(rank, line, activity=Activity.RUNNING):
    return RankStack(rank, 9, activity, (Frame("/app/train.py", line, "step"),))


def waiting(rank, line=44):
    return RankStack(rank, 9, Activity.WAITING_FOR_RANKS, (*BACKWARD, Frame("/app/train.py", line, "step")))


def test_of_two_workers_it_is_the_one_that_is_not_in_a_collective():
    assert find_suspect({0: [waiting(0)], 1: [own(1, 41)]}) == Suspect(
        1,
        "rank 1 is at /app/train.py:41 in step; "
        "rank 0 is waiting for other ranks at /app/train.py:44 in step (backward)",
    )


def test_of_ranks_that_all_wait_it_is_the_one_that_waits_elsewhere():
    suspect = find_suspect({0: [waiting(0), waiting(1)], 1: [waiting(2), waiting(3, line=50)]})
    assert suspect.worker == 1
    assert suspect.description.startswith("rank 3 is waiting for other ranks at /app/train.py:50 in step")
    assert "; rank 0 and 2 more are waiting for other ranks at /app/train.py:44" in suspect.description


def test_nobody_is_blamed_when_nobody_stands_out():
    assert find_suspect({0: [waiting(0)], 1: [waiting(1)]}).worker is None
    assert find_suspect({0: [waiting(0)], 1: [waiting(1, line=50)]}).worker is None
    assert find_suspect({0: [own(0, 41)], 1: [own(1, 41)]}).worker is None
    assert find_suspect({0: [waiting(0)], 1: []}).worker is None
    assert find_suspect({0: [], 1: []}) is None


def test_a_stopped_process_outranks_any_stack():
    stopped = RankStack(2, 9, Activity.STOPPED, ())
    suspect = find_suspect({0: [own(0, 41)], 1: [waiting(1)], 2: [stopped]})
    assert suspect.worker == 2
    assert suspect.description.startswith("rank 2 is stopped by a signal; ")


def test_a_lone_worker_is_its_own_suspect():
    assert find_suspect({0: [own(None, 41, Activity.HOLDING_GIL)]}) == Suspect(
        0, "worker 0 is holding the GIL at /app/train.py:41 in step"
    )


def test_a_stuck_loader_is_named_with_its_own_line():
    loader = (Frame("/app/data.py", 7, "__getitem__"), Frame(f"{TORCH}/fetch.py", 52, "fetch"))
    stack = RankStack(0, 9, Activity.WAITING_FOR_DATA, (Frame("/app/train.py", 40, "main"),), loader)
    assert find_suspect({0: [stack]}).description == (
        "rank 0 is waiting for data at /app/train.py:40 in main, "
        "and its DataLoader worker is at /app/data.py:7 in __getitem__"
    )


def test_the_description_is_short_plain_text_whatever_the_stacks_hold():
    frames = {rank: (Frame(f"\x1b[2J\r{'x' * 400}", rank, "f"),) for rank in range(500)}
    suspect = find_suspect({rank: [RankStack(rank, 9, Activity.RUNNING, frames[rank])] for rank in frames})
    assert suspect.description.isprintable() and len(suspect.description) <= 700
