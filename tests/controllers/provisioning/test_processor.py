import pytest

from sluice.api.provisioning import ACCEPTED, BOOKING_EXPIRED, FAILED, PROVISIONED
from sluice.api.writes import Delete
from sluice.controllers.provisioning.processor.atomic_scale_up import ScaleUp, progress
from sluice.controllers.provisioning.processor.policy import ACCEPT, check_capacity, snapshot_with_pending
from sluice.state.request_info import RequestCondition, requested_pods
from tests.controllers.provisioning.builders import (
    ATOMIC,
    CHECK,
    DAY,
    HOUR,
    NOW,
    after,
    condition,
    needs,
    processor,
    request,
    stated,
    template,
)
from tests.scheduler.nodes.builders import pods, sized

ACCEPTED_BEFORE = condition(ACCEPTED, ago=HOUR)
NEW = request(CHECK, 10)
PREFIXED = request(f"test-prefix.{CHECK}", 10)
DONE = request(ATOMIC, 20, ACCEPTED_BEFORE, condition(PROVISIONED, ago=HOUR))
LOST = request(ATOMIC, 10, condition(FAILED, ago=HOUR))
BACKING_OFF = request(ATOMIC, 20, condition(PROVISIONED, "False", ago=61))
INSTANCE, PREFIX = {"processorInstance": "test-instance"}, {"processorInstance": "test-prefix."}

# The autoscaler's own cases: requests, settings, pods already waiting; pods injected, whether Accepted is stamped.
CASES = {
    "a new request": ([NEW, DONE], {}, 0, 10, True),
    "a batch is accepted only with its verdicts": ([NEW, DONE], {"batchProcessing": True}, 0, 10, False),
    "accepted earlier": ([request(CHECK, 10, condition(ACCEPTED, ago=61)), DONE], {}, 0, 10, True),
    "a prefix and no instance": ([PREFIXED], {}, 0, 0, False),
    "an instance that it does not name": ([NEW, DONE], INSTANCE, 0, 0, False),
    "an instance that it names": ([request(CHECK, 10, **INSTANCE), DONE], INSTANCE, 0, 10, True),
    "a prefix that it lacks": ([NEW, DONE], PREFIX, 0, 0, False),
    "a prefix that it has": ([PREFIXED, DONE], PREFIX, 0, 10, True),
    "refused long ago": (
        [request(ATOMIC, 20, ACCEPTED_BEFORE, condition(PROVISIONED, "False", ago=HOUR)), LOST],
        {},
        0,
        20,
        True,
    ),
    "all finished": ([DONE, LOST], {}, 0, 0, False),
    "within its backoff": ([BACKING_OFF], {}, 0, 0, False),
    "an unknown verdict": (
        [request(ATOMIC, 20, condition(PROVISIONED, "Unknown", ago=HOUR)), LOST],
        {},
        0,
        0,
        False,
    ),
    "an unknown class": ([request("unknown-class", 10, ACCEPTED_BEFORE), LOST], {}, 0, 0, False),
    "beside waiting pods": ([NEW], {}, 50, 60, True),
}


@pytest.mark.parametrize(
    ("requests", "settings", "waiting", "injected", "stamped"), CASES.values(), ids=CASES
)
def test_one_pass(requests, settings, waiting, injected, stamped):
    policy = processor(**settings)
    policy.backoffs[BACKING_OFF.uid] = 120
    snapshot, placeholders, accepted_at = snapshot_with_pending(sized(100), [pods(waiting)]), 0, []

    for picked in policy.pick(requests, NOW):
        if policy.accepts_first(picked):
            accepted_at.append(after(picked.answer(NOW, ACCEPT)).since(ACCEPTED))
        if picked.atomic:
            scale_up = ScaleUp(after(picked.answer(NOW, progress(0, picked.total))), needs(picked), (), ())
            placeholders += len(list(scale_up.creations(snapshot, set(), "pause", lambda _: False)))
        else:
            check_capacity(picked, needs(picked).demands, snapshot)

    assert len(snapshot.node_info("n0").pods) + placeholders == injected
    assert accepted_at == [NOW] * stamped


@pytest.mark.parametrize(
    ("settings", "given", "handles"),
    [
        ({}, request(CHECK, 1, processorInstance="other"), False),
        ({}, request(CHECK, 1, processorInstance=""), True),
        ({}, request(ATOMIC, 1, processorInstance="other"), True),
        (INSTANCE, request(ATOMIC, 1, **INSTANCE), False),
        (INSTANCE, request(CHECK, 1, processorInstance="other"), False),
        (PREFIX, request(f"test-prefix.{CHECK}", 1, **PREFIX), False),
        (INSTANCE, request(f"test-instance.{CHECK}", 1), False),
        ({"enabled": False}, NEW, False),
    ],
)
def test_whose_a_request_is(settings, given, handles):
    assert processor(**settings).handles(given) is handles


def test_the_backoff_doubles_from_one_minute_to_ten():
    policy, current, now, waits = processor(), NEW, NOW, []
    for _ in range(7):
        assert policy.pick([current], now) == [current]
        policy.record_attempt(current, now)
        current = after(current.answer(now, RequestCondition(PROVISIONED, False, "CapacityIsNotFound", "")))
        waits.append((policy.due_at(current) - now) / 60)
        now = policy.due_at(current)
        assert policy.pick([current], now - 1) == []
    assert waits == [1, 2, 4, 8, 10, 10, 10]


def test_new_nodes_cut_a_backoff_short_once_and_do_not_lengthen_it():
    policy, refused = processor(), request(CHECK, 1, condition(PROVISIONED, "False", ago=5))
    scaling = request(ATOMIC, 1, condition(PROVISIONED, "False", ago=HOUR, reason="ScalingUp"))
    policy.skip_backoff([refused, scaling, DONE])
    assert policy.pick([scaling, DONE, refused], NOW) == [refused]
    policy.record_attempt(refused, NOW)
    assert policy.due_at(refused) == NOW + 55


def test_a_batch_is_of_checks_only_and_each_success_uses_up_room():
    checks = [request(CHECK, 4) for _ in range(4)]
    policy = processor(batchProcessing=True, maxBatchSize=3)
    batch, snapshot = policy.pick([request(ATOMIC, 1), *reversed(checks)], NOW), sized(10)
    assert batch == checks[:3]
    assert [check_capacity(one, needs(one).demands, snapshot)[0].holds for one in batch] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(("given", "kind"), [("true", FAILED), ("True", PROVISIONED), ("false", PROVISIONED)])
def test_no_retry_fails_at_the_first_refusal(given, kind):
    asked = request(CHECK, 5, noRetry=given)
    answer, plan = check_capacity(asked, needs(asked).demands, sized(4))
    assert (answer.kind, answer.holds, answer.reason, plan) == (
        kind,
        kind == FAILED,
        "CapacityIsNotFound",
        None,
    )
    assert "cpu" in answer.message


def test_waiting_pods_come_first_and_those_that_fit_nowhere_take_nothing():
    snapshot = snapshot_with_pending(sized(4, 4), [pods(3, cpu=3), pods(1, cpu=9)])
    assert [state.free("cpu") for state in snapshot.node_infos()] == [1000, 1000]


SCALING = condition(ACCEPTED, ago=10), condition(PROVISIONED, "False", reason="ScalingUp")
EXPIRED = ("True", "Expired")


@pytest.mark.parametrize(
    ("given", "seconds", "kind", "outcome"),
    [
        (
            request(CHECK, 1, condition(PROVISIONED, ago=60)),
            540,
            BOOKING_EXPIRED,
            ("True", "CapacityReservationTimeExpired"),
        ),
        (request(CHECK, 1, age=6 * DAY), DAY, FAILED, EXPIRED),
        (request(CHECK, 1, age=0, ValidUntilSeconds="5"), 7 * DAY, FAILED, EXPIRED),
        (request(ATOMIC, 1, *SCALING, age=10, ValidUntilSeconds="30"), 20, FAILED, EXPIRED),
        (request(ATOMIC, 1, *SCALING), 890, PROVISIONED, ("False", "CapacityIsNotFound")),
    ],
)
def test_what_time_does(given, seconds, kind, outcome):
    at, write = processor().next_timeout(given, NOW)
    assert (at - NOW, stated(write)[kind]) == (seconds, outcome)
    assert not after(write).scaling
    assert not after(write).booked


@pytest.mark.parametrize(
    "conditions",
    [[condition(FAILED, ago=DAY)], [condition(PROVISIONED, ago=DAY), condition(BOOKING_EXPIRED)]],
)
def test_a_finished_request_is_deleted_after_a_week(conditions):
    given = request(CHECK, 1, *conditions, age=2 * DAY)
    at, write = processor().next_timeout(given, NOW)
    assert (at - NOW, type(write)) == (6 * DAY, Delete)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (request(CHECK, [5000, 1]), "5001 pods, and the limit is 5000"),
        *(
            (request(ATOMIC, 1, ValidUntilSeconds=bad), repr(bad))
            for bad in ("soon", "-1", "0", "1.5", "", "\u00b2")
        ),
    ],
)
def test_a_hopeless_request_says_why(given, cause):
    assert cause in processor().validation_error(given)
    assert processor().validation_error(request(ATOMIC, 5000, ValidUntilSeconds="1")) == ""


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (None, "PodTemplate t0 does not exist"),
        ({"template": template(runtimeClassName="kata")}, "RuntimeClass kata"),
    ],
)
def test_an_unusable_template_is_named(given, cause):
    with pytest.raises(ValueError, match=cause):
        requested_pods(NEW, [given], [], lambda _: None, "")
