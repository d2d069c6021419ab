"""What holds for any fleet and any jobs. The model checks at each tick that no GPU is promised twice."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.job.fleets import allocated, allowed_nodes, fleet_of, gpu_node, holding, job, run_round
from tests.unit.job.queue_model import Cluster, pack
from trainwarden.decisions.placement.node_index import NodeIndex
from trainwarden.decisions.placement.refusals import Refusal
from trainwarden.decisions.scheduling import selects
from trainwarden.model.cluster import Demand
from trainwarden.model.usage import Lifetime, Usage

seeded = settings(derandomize=True, max_examples=150, deadline=None)

GPUS = st.sampled_from([1, 2, 4, 8])
MODELS = st.lists(st.sampled_from(["H100", "H100", "A100"]), min_size=1, max_size=4)
JOBS = st.fixed_dictionaries(
    {
        "workers": st.integers(1, 3),
        "gpus": GPUS,
        "ticks": st.integers(1, 5),
        "priority": st.sampled_from([0, 0, 10, 20]),
        "preempts": st.sampled_from([True, True, False]),
        "choices": st.sampled_from([None, None, [{"models": ["H100"]}], [{"models": ["A100"]}, {}]]),
    }
)
QUOTAS = st.sampled_from([None, None, 4, 16])


def can_run(cluster, fields):
    """On the empty fleet, by the model's own count."""
    wanted = (fields["choices"] or [{}])[-1].get("models")
    models = [node.meta.labels["nvidia.com/gpu.product"] for node in cluster.nodes]
    most = max((models.count(model) for model in wanted or models), default=0)
    total = fields["workers"] * fields["gpus"]
    return total <= 8 * most and total <= (cluster.quota or total)


@seeded
@given(MODELS, QUOTAS, st.lists(st.lists(JOBS, max_size=3), max_size=5))
def test_every_job_that_can_run_does_and_no_gpu_or_quota_is_promised_twice(models, quota, arrivals):
    cluster, runnable = Cluster(models, quota), set()
    for batch in arrivals:
        for fields in batch:
            name = cluster.submit(**fields)
            runnable |= {name} if can_run(cluster, fields) else set()
        cluster.tick()
    while runnable & cluster.waiting.keys() or cluster.running:
        cluster.tick()
        assert cluster.now < 200
    assert cluster.started.keys() == runnable


@seeded
@given(MODELS, QUOTAS, JOBS, st.lists(st.tuples(st.integers(1, 2), GPUS, st.integers(1, 5)), min_size=1))
def test_no_stream_of_later_jobs_starves_one(models, quota, fields, stream):
    cluster, shapes = Cluster(models, quota), itertools.cycle(stream)

    def keep_busy():
        while len(cluster.waiting) < 3:
            cluster.submit(*next(shapes))
        cluster.tick()

    for _ in range(4):
        keep_busy()
    # Each earlier job runs for at most 5 ticks, and at worst one after the other.
    name, deadline = cluster.submit(**fields), cluster.now + 6 * (len(cluster.waiting) + 1)
    while cluster.now <= deadline and name not in cluster.started:
        cluster.submit(*next(shapes))
        keep_busy()
    assert (name in cluster.started) == can_run(cluster, fields)


@seeded
@given(MODELS, st.lists(JOBS, min_size=1, max_size=8), JOBS)
def test_a_preemption_happens_once_and_stops_nobody_that_it_could_spare(models, others, fields):
    cluster = Cluster(models)
    for each in others:
        cluster.submit(**each | {"ticks": 100, "priority": each["priority"] * 2, "preempts": False})
    cluster.tick()
    name = cluster.submit(**fields | {"priority": 30, "ticks": 100})
    cluster.waiting = {name: cluster.waiting[name]}
    before, runs = cluster.free(), dict(cluster.running)
    nodes = allowed_nodes(cluster.tick().allocations["team", name], cluster.nodes)
    for _ in range(8):
        cluster.tick()
    victims = [victim for victim, by in cluster.preempted if by == name]

    def fits_without(stopped):
        freed = {n: sum(runs[each].gpus * places[each].count(n) for each in stopped) for n in before}
        return pack([(fields["gpus"], nodes)] * fields["workers"], {n: before[n] + freed[n] for n in before})

    places = {each: run.nodes for each, run in runs.items()}
    assert len(victims) == len(set(victims)) == len(cluster.preempted)
    assert not victims or (fields["preempts"] and name in cluster.started)
    assert not any(fits_without(set(victims) - {spared}) for spared in victims)
    lower = [each for each, run in runs.items() if run.asked.request.priority.value < 30]
    assert name in cluster.started or not (fields["preempts"] and fits_without(lower))


STUCK = [
    {"gpus": 16},
    {"workers": 9},
    {"choices": [{"models": ["typo"]}]},
    {"cpu": 63},
    {"cpu": 63, "workers": 2, "priority": 10},
    {"workers": 2, "pod": {"schedulerName": "refuses-it"}},
]


@seeded
@given(
    st.lists(st.integers(0, 8), min_size=1, max_size=4),
    st.lists(st.tuples(st.integers(1, 3), GPUS), max_size=5),
    st.lists(st.sampled_from(STUCK), min_size=1, max_size=3),
)
def test_jobs_that_cannot_run_change_nothing_for_those_that_can(used, shapes, stuck):
    nodes = [gpu_node(f"n{i}") for i in range(len(used))]
    daemons = [Usage(node.name, {"cpu": 2}, 1000, Lifetime.LASTING) for node in nodes]
    fleet = fleet_of(nodes, [holding(f"n{i}", n) for i, n in enumerate(used)], other_usage=daemons)
    jobs = [job(f"later-{i}", *shape, since=1) for i, shape in enumerate(shapes)]
    older = [job(f"stuck-{i}", **fields) for i, fields in enumerate(stuck)]
    everywhere = frozenset(node.name for node in nodes)
    refusals = {
        j.uid: Refusal(j.request, 0, everywhere) for j in older if "refuses" in repr(j.request.options)
    }
    beside = run_round(fleet, older + jobs, refusals).allocations
    for name, alone in allocated(fleet, *jobs).items():
        assert alone.is_hopeless or beside["team", name] == alone
    assert not any(beside[each.key].fits for each in older)


WORDS = st.sampled_from(["a", "b", "7", "12"])
OPERATORS = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
EXPRESSIONS = st.fixed_dictionaries(
    {"key": WORDS, "operator": OPERATORS, "values": st.lists(WORDS, max_size=2)}
)
FIELDS = st.fixed_dictionaries(
    {
        "key": st.just("metadata.name"),
        "operator": st.sampled_from(["In", "NotIn"]),
        "values": st.sampled_from([["n0"], ["n1"], ["gone"]]),
    }
)
TERMS = st.fixed_dictionaries(
    {},
    optional={
        "matchExpressions": st.lists(EXPRESSIONS, max_size=3),
        "matchFields": st.lists(FIELDS, max_size=1),
    },
)
LABELS = st.dictionaries(WORDS, WORDS, max_size=3)


@seeded
@given(st.lists(LABELS, max_size=5), st.dictionaries(WORDS, WORDS, max_size=1), st.lists(TERMS, max_size=3))
def test_the_index_selects_what_a_test_of_each_node_would(labels, selector, terms):
    nodes = [gpu_node(f"n{i}", labels=each) for i, each in enumerate(labels)]
    index, demand = NodeIndex(nodes), Demand({}, selector, tuple(terms))
    assert index.names(index.selected(selector, terms)) == {n.name for n in nodes if selects(demand, n)}
