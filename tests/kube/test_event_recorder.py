import asyncio
from types import SimpleNamespace

from sluice.api.writes import Event
from sluice.kube import event_recorder
from tests.clocks import FakeClock

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "ns", "name": "p", "uid": "uid"}}


def posted(recorded, loaded=False):
    """The messages that go out with no time passing."""

    async def scenario():
        messages = []

        async def create(_, body):
            messages.append(body["message"])

        recorder = event_recorder.EventRecorder(SimpleNamespace(create=create), FakeClock())
        for event in recorded:
            recorder.record(event)
        task = asyncio.create_task(recorder.run(lambda: loaded))
        await asyncio.sleep(0)
        task.cancel()
        return messages

    return asyncio.run(scenario())


def test_a_quiet_cluster_gets_every_event_and_a_lasting_warning_once():
    news = [Event(POD, "Started", str(n)) for n in range(20)]
    warning = Event(POD, "Misconfigured", "no queue", warning=True)
    assert posted([*news, warning, warning]) == [*map(str, range(20)), "no queue"]


def test_a_burst_loses_only_routine_events():
    burst = [Event(POD, "Any", "routine" if n % 2 else "eviction", routine=bool(n % 2)) for n in range(1000)]
    assert posted(burst) == ["eviction"] * 500 + ["routine"] * 48


def test_routine_events_wait_while_admissions_keep_the_api_server_busy():
    recorded = [Event(POD, "Started", "routine"), Event(POD, "Preempted", "eviction", routine=False)]
    assert posted(recorded, loaded=True) == ["eviction"]
