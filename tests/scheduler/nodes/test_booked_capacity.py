from sluice.scheduler.nodes.booked_capacity import BookedCapacity, place_most
from sluice.scheduler.nodes.placement.gang import find_placement
from sluice.scheduler.types import Key
from tests.scheduler.nodes.builders import pods, put, shape, sized

REQUEST = Key("ns", "request")


def booked(cache, *demands):
    bookings = BookedCapacity(cache)
    bookings.book(REQUEST, demands, find_placement(cache, demands))
    return bookings


def free(cache):
    return {info.name: info.free("cpu") // 1000 for info in cache.node_infos()}


def test_booked_capacity_is_held_until_it_is_released():
    cache = sized(10)
    bookings = booked(cache, pods(4, cpu=2))
    assert find_placement(cache, [pods(2, cpu=2)]) is None
    bookings.release(REQUEST)
    assert free(cache) == {"n0": 10}


def test_arriving_consumers_are_never_counted_twice():
    cache = sized(20)
    bookings = booked(cache, pods(2, cpu=1), pods(2, cpu=4))
    for uid, cpu in (("a", 4), ("b", 1), ("b", 1), ("c", 1), ("d", 4)):
        put(cache, uid, "n0", cpu)
        bookings.consume(REQUEST, uid, shape(cpu), "n0")
        bookings.repair()
        assert free(cache) == {"n0": 10}
    assert bookings.nodes() == set()


def test_a_consumer_takes_the_place_on_its_own_node():
    cache = sized(4, 4, 4)
    bookings = booked(cache, pods(3, cpu=4))
    put(cache, "a", "n1", 4)
    bookings.consume(REQUEST, "a", shape(4), "n1")
    assert bookings.nodes() == {"n0", "n2"}


def test_a_placement_that_falls_through_is_booked_again():
    cache = sized(8)
    bookings = booked(cache, pods(2, cpu=4))
    assert find_placement(cache.without(bookings.pod_keys(REQUEST)), [pods(2, cpu=4)])
    put(cache, "planned", "n0", 4)
    bookings.plan(Key("ns", "gang"), [REQUEST], ["planned"])
    assert cache.node_info("n0").requested["cpu"] == 8000

    cache.remove_pod("planned")
    bookings.plan(Key("ns", "gang"), [], [])
    bookings.repair()
    assert free(cache) == {"n0": 0}


def test_a_booking_moves_when_its_node_is_taken_and_returns_when_it_is_free_again():
    cache = sized(4, 4)
    bookings = booked(cache, pods(1, cpu=4))
    [first] = bookings.nodes()
    put(cache, "intruder", first, 1)
    bookings.repair()
    [second] = bookings.nodes()
    assert second != first

    cache.set_node(second, None)
    bookings.repair()
    assert bookings.nodes() == set()
    cache.remove_pod("intruder")
    bookings.repair()
    assert bookings.nodes() == {first}


def test_what_changes_between_the_steps_of_a_repair_is_not_lost():
    cache, other = sized(4, 4, 4, 4), Key("ns", "other")
    bookings = booked(cache, pods(1, cpu=4))
    bookings.book(other, [pods(1, cpu=4)])
    steps = bookings.repairs()
    next(steps)
    cache.set_node("n0", None)  # under the one that has had its step
    bookings.release(other)
    list(steps)
    assert set(free(cache).values()) == {4}
    bookings.repair()
    assert free(cache) == {"n1": 0, "n2": 4, "n3": 4}

    put(cache, "small", "n3", 1)
    steps = bookings.repairs()
    next(steps)
    bookings.book(other, [pods(1, cpu=4)])  # the cache shows nothing of this
    list(steps)
    bookings.repair()
    assert bookings.nodes() == {"n1", "n2"}


def test_as_many_as_fit_are_placed():
    assert [len(nodes) for nodes in place_most(sized(7, 7), [pods(9, cpu=2), pods(1, cpu=2), pods(5)])] == [
        6,
        0,
        2,
    ]
