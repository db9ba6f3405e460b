"""What must hold for any quota tree on any nodes, however late victims and their pods leave."""

from dataclasses import replace
from random import Random

from hypothesis import Phase, example, given, settings

from sluice.scheduler.decisions import Admit, Preempt, PreemptPods
from sluice.scheduler.nodes.node_info import PodInfo
from sluice.scheduler.nodes.placement.gang import find_placement
from sluice.scheduler.nodes.types import PodSetDemand
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.types import UNQUEUED, FlavorInfo, SchedulerSettings, TopologyRequestInfo
from tests.scheduler import scenarios
from tests.scheduler.builders import key
from tests.scheduler.node_fit.builders import NodeHarness
from tests.scheduler.nodes.builders import contents, node, term
from tests.scheduler.scenarios import QUEUES, exceeded, randoms

# A scenario is one seed, so shrinking would only cost time.
quick = settings(
    max_examples=30, derandomize=True, deadline=None, database=None, phases=[Phase.explicit, Phase.generate]
)
NODES = ("n0", "n1", "n2", "n3")


class Play(scenarios.RandomPlay, NodeHarness):
    """Random events. Victims and their pods stay until an event lets them go."""

    events = 40

    def __init__(self, rng, config=None, plain=False):
        self.draw_tree(rng, config)
        self.plain = plain
        self.flavors = [
            FlavorInfo("spot", node_fit=True),
            FlavorInfo("reserved", {} if plain else {"rack": "x"}, levels=("rack",)),
        ]
        self.going = []  # pods that were told to go
        super().__init__(
            *self.flavors, *self.specs.values(), *map(self.random_node, NODES), settings=self.config
        )

    def random_node(self, name):
        room = {"cpu": self.rng.randint(2, 6), "gpu": self.rng.randint(2, 6), "pods": 5}
        return replace(node(name, labels={"rack": self.rng.choice("xy")}), allocatable=room)

    def random_pod_sets(self):
        def placed(pod_set):
            shape = PodShape(tuple(sorted(pod_set.requests.items())), namespace="ns")
            if self.plain:
                return replace(pod_set, shape=shape, min_count=None)
            repels = term("host", "a") if self.rng.random() < 0.1 else ()
            shape = replace(shape, labels=(("app", self.rng.choice("ab")),), anti_affinity=repels)
            close = TopologyRequestInfo("rack", required=True) if self.rng.random() < 0.1 else None
            return replace(pod_set, shape=shape, topology_request=close)

        return tuple(map(placed, scenarios.random_pod_sets(self.rng)[: 1 if self.plain else 2]))

    def arrive(self, schedule=False):
        self.count += 1
        name, rng = f"w{self.count}", self.rng
        self.stuck.add(name)
        self.binds = rng.random() < 0.7
        fields = {"priority": rng.randint(0, 3), "schedule": schedule}
        if rng.random() < 0.2:
            self.gang(name, *self.random_pod_sets(), preempts_pods=rng.random() < 0.8, **fields)
        else:
            self.start(name, rng.choice(QUEUES), *self.random_pod_sets(), **fields)
        return name

    def intrude(self):
        """kube-scheduler binds a pod that is none of ours, where there is room."""
        self.count += 1
        name, on = f"p{self.count}", self.rng.choice(NODES)
        if self.node_cache.node_info(on).free("cpu") and self.node_cache.node_info(on).free("pods"):
            self.stuck.add(name)
            shape = PodShape((("cpu", 1),), namespace="ns")
            self.node_cache.add_pod(name, PodInfo(on, shape, name=name, priority=self.rng.randint(0, 3)))

    def step(self, steps=500):
        decisions = super().step(steps)
        self.going += [uid for d in decisions if isinstance(d, PreemptPods) for uid in d.uids]
        return decisions

    def let_go(self, name):
        self.going += self.pods_of(name)
        self.scheduler.enqueue(self.workloads[name])

    def event(self, edits):
        rng, roll = self.rng, self.rng.random()
        if roll < 0.2 and self.evicting:
            self.let_go(rng.choice(self.evicting))
        elif roll < 0.35 and self.going:
            self.node_cache.remove_pod(self.going.pop(rng.randrange(len(self.going))))
        elif roll < 0.75 or not self.workloads:
            self.arrive()
        elif roll < 0.82:
            self.intrude()
        elif roll < 0.92 or not edits:
            name = rng.choice(sorted(self.workloads))
            self.going += self.pods_of(name)
            self.scheduler.remove(self.workloads.pop(name).key)
        elif roll < 0.96:
            name = rng.choice(NODES)
            self.node_cache.set_node(name, self.random_node(name) if rng.random() < 0.7 else None)
        else:
            name = rng.choice(QUEUES)
            self.specs[name] = scenarios.random_queue(rng, name)
            self.scheduler.set_queue(self.specs[name])

    def release_one(self):
        if self.going:
            self.node_cache.remove_pod(self.going.pop())
        elif self.evicting:
            self.let_go(self.rng.choice(self.evicting))
        else:
            return False
        return True

    def admission_of(self, name):
        """Lets victims go until the workload gets quota. That may be before its `Admit` is sent."""
        while name not in self.running:
            wake_at = self.scheduler.wake_at
            if self.scheduler.busy:
                self.step(1)
            elif wake_at is not None and wake_at <= self.now + self.patience:
                self.now = max(self.now, wake_at)
                self.step(1)
            else:
                assert self.release_one(), f"{name} preempted for nothing"
        return self.reservations[name].admission

    def setup_calls(self, rebuilt):
        calls = [(rebuilt.set_flavor, flavor) for flavor in self.flavors]
        for state in map(self.node_cache.node_info, NODES):
            calls.append((rebuilt.nodes.set_node, state.name, state.node))
            calls += [(rebuilt.nodes.add_pod, uid, pod) for uid, pod in state.pods.items() if pod.name]
        return calls


def overfull(node_cache):
    """Nominated pods overlap their victims, and are no pods yet."""
    real = node_cache.without(
        [k for s in node_cache.node_infos() for k in s.pods if getattr(k, "nominated", False)]
    )
    return [s.name for s in real.node_infos() if any(n > s.allocatable[r] for r, n in s.requested.items())]


def demands(workload):
    return [PodSetDemand(pod_set.shape, pod_set.min_pods) for pod_set in workload.pod_sets]


@quick
@given(randoms(300))
def test_no_plan_overfills_a_node_or_passes_a_limit(rng):
    play = Play(rng)
    for _ in play.run(edits=False):
        admissions = [reservation.admission for reservation in play.reservations.values()]
        assert not overfull(play.node_cache)
        assert not exceeded(play.specs, admissions)
        assert all(len(each.nodes) == each.count for one in admissions for each in one.assignments)


@quick
@given(randoms(300))
def test_incremental_state_equals_a_rebuild(rng):
    play = Play(rng).finished()
    rebuilt = play.rebuilt()
    assert contents(rebuilt.nodes) == contents(play.node_cache)
    for name in QUEUES:
        assert rebuilt.queue_report(name).usage.reserved == play.scheduler.queue_report(name).usage.reserved


@quick
@given(randoms(300))
def test_when_idle_no_gang_waits_that_the_nodes_could_hold(rng):
    play = Play(rng).finished()
    for name in set(play.workloads) - play.running:
        workload = play.workloads[name]
        assert play.reason(name) != "WaitingForPreemptedWorkloads"
        if workload.queue == UNQUEUED and not any(pod_set.topology_request for pod_set in workload.pod_sets):
            assert find_placement(play.node_cache, demands(workload)) is None


@quick
@given(randoms(300))
@example(Random(5))  # the preemptor is itself preempted before its admission is sent
def test_each_victim_was_needed_and_the_preemptor_starts(rng):
    play = Play(rng, SchedulerSettings(), plain=True)
    for _ in range(20):
        before, node_cache, start = play.reservations, play.node_cache.snapshot(), len(play.log)
        name = play.arrive(schedule=True)
        decisions = [d for d in play.log[start:] if isinstance(d, Admit | Preempt)]
        victims = [d.key.name for d in decisions if isinstance(d, Preempt) and d.preemptor.name == name]
        room = {v: [*before[v].pods, *planned_pods(node_cache, v)] for v in victims if v in before}
        admission = play.admission_of(name) if victims and len(victims) == len(decisions) else None
        play.drain()
        if admission is None:
            continue
        for spared in victims:
            others = [r.admission for other, r in before.items() if other == spared or other not in victims]
            view = node_cache.without(each for victim in victims if victim != spared for each in room[victim])
            assert (
                find_placement(view, demands(play.workloads[name])) is None
                or exceeded(play.specs, [admission, *others])
                or scenarios.borrows(play.specs, admission, others)  # some victims are only for who does not
            )


def planned_pods(node_cache, name):
    return [
        k
        for state in node_cache.node_infos()
        for k in state.pods
        if getattr(k, "workload", None) == key(name)
    ]


@quick
@given(randoms(300))
def test_a_pass_with_no_new_event_changes_nothing(rng):
    play = Play(rng)
    list(play.run(edits=True))
    play.run_until_idle()
    version = play.node_cache.generation
    play.repeat_workloads()
    for state in list(play.node_cache.node_infos()):
        play.node_cache.set_node(state.name, state.node)
    assert (play.scheduler.busy, play.scheduler.schedule(play.now), play.node_cache.generation) == (
        False,
        [],
        version,
    )


@quick
@given(randoms(300))
def test_everything_that_can_ever_fit_runs_in_the_end(rng):
    play = Play(rng, SchedulerSettings()).finished()
    play.going += [
        uid for name in NODES for uid in play.node_cache.node_info(name).pods if str(uid)[0] == "p"
    ]
    play.drain()

    def is_over(name):
        return (
            name in play.running
            or play.reason(name) == "NoMatchingFlavor"
            or "can never" in play.message(name)
        )

    while over := [name for name in play.workloads if is_over(name)]:
        play.finish(*over)
        play.drain()
    assert not play.workloads
    assert not any(play.node_cache.node_info(name).pods for name in NODES)
