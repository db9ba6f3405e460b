from sluice.scheduler.nodes.booked_capacity import BookedCapacity, place_most
from sluice.scheduler.nodes.placement.gang import find_plan
from sluice.scheduler.types import Key
from tests.scheduler.nodes.builders import pods, put, shape, sized

REQUEST = Key("ns", "request")


def booked(model, *demands):
    bookings = BookedCapacity(model)
    bookings.book(REQUEST, demands, find_plan(model, demands))
    return bookings


def free(model):
    return {state.name: state.free("cpu") // 1000 for state in model.states()}


def test_booked_room_is_held_until_it_is_released():
    model = sized(10)
    bookings = booked(model, pods(4, cpu=2))
    assert find_plan(model, [pods(2, cpu=2)]) is None
    bookings.release(REQUEST)
    assert free(model) == {"n0": 10}


def test_arriving_consumers_are_never_counted_twice():
    model = sized(20)
    bookings = booked(model, pods(2, cpu=1), pods(2, cpu=4))
    for uid, cpu in (("a", 4), ("b", 1), ("b", 1), ("c", 1), ("d", 4)):
        put(model, uid, "n0", cpu)
        bookings.consume(REQUEST, uid, shape(cpu), "n0")
        bookings.repair()
        assert free(model) == {"n0": 10}
    assert bookings.nodes() == set()


def test_a_consumer_takes_the_place_on_its_own_node():
    model = sized(4, 4, 4)
    bookings = booked(model, pods(3, cpu=4))
    put(model, "a", "n1", 4)
    bookings.consume(REQUEST, "a", shape(4), "n1")
    assert bookings.nodes() == {"n0", "n2"}


def test_a_plan_that_falls_through_is_booked_again():
    model = sized(8)
    bookings = booked(model, pods(2, cpu=4))
    assert find_plan(model.without(bookings.lent(REQUEST)), [pods(2, cpu=4)])
    put(model, "planned", "n0", 4)
    bookings.plan(Key("ns", "gang"), [REQUEST], ["planned"])
    assert model.state("n0").requested["cpu"] == 8000

    model.vacate("planned")
    bookings.plan(Key("ns", "gang"), [], [])
    bookings.repair()
    assert free(model) == {"n0": 0}


def test_a_booking_moves_when_its_room_is_taken_and_returns_when_there_is_room_again():
    model = sized(4, 4)
    bookings = booked(model, pods(1, cpu=4))
    [first] = bookings.nodes()
    put(model, "intruder", first, 1)
    bookings.repair()
    [second] = bookings.nodes()
    assert second != first

    model.set_node(second, None)
    bookings.repair()
    assert bookings.nodes() == set()
    model.vacate("intruder")
    bookings.repair()
    assert bookings.nodes() == {first}


def test_what_changes_between_the_steps_of_a_repair_is_not_lost():
    model, other = sized(4, 4, 4, 4), Key("ns", "other")
    bookings = booked(model, pods(1, cpu=4))
    bookings.book(other, [pods(1, cpu=4)])
    steps = bookings.repairs()
    next(steps)
    model.set_node("n0", None)  # under the one that has had its step
    bookings.release(other)
    list(steps)
    assert set(free(model).values()) == {4}
    bookings.repair()
    assert free(model) == {"n1": 0, "n2": 4, "n3": 4}

    put(model, "small", "n3", 1)
    steps = bookings.repairs()
    next(steps)
    bookings.book(other, [pods(1, cpu=4)])  # the model shows nothing of this
    list(steps)
    bookings.repair()
    assert bookings.nodes() == {"n1", "n2"}


def test_as_many_as_fit_are_placed():
    assert [len(nodes) for nodes in place_most(sized(7, 7), [pods(9, cpu=2), pods(1, cpu=2), pods(5)])] == [
        6,
        0,
        2,
    ]
