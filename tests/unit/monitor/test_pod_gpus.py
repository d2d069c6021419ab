"""What a diagnosis is told of a pod's GPUs."""

from tests.support.monitor.rounds import Rounds, holder


def test_utilization_is_the_highest_of_the_last_rounds():
    rounds = Rounds(holder("bert", gpus=2))
    assert rounds.run(30, (90, 90)).gpus("bert").utilization == ()
    assert rounds.run(30, (20, 100)).gpus("bert").utilization == (0.9, 1)
    assert rounds.run(30, (10, 100)).gpus("bert").utilization == (0.2, 1)


def test_throttling_is_put_down_only_to_a_pod_that_surely_holds_the_gpu():
    hot = {"DCGM_FI_DEV_CLOCKS_EVENT_REASONS": 0x40, "DCGM_FI_DEV_GPU_TEMP": 91}
    pods = holder("hot"), holder("cool")
    named = Rounds(*pods, holders=("hot", "cool")).run(60, (90, 90), hot)
    assert (named.gpus("hot").throttled, named.gpus("hot").temperature) == (1, 91)
    assert named.gpus("cool").throttled == 0
    assert Rounds(*pods).run(60, (90, 90), hot).gpus("cool").throttled == 0
