"""For each feature, a few workloads that make it act. Each scenario has its own queue, and is played again and again.

A scenario waits for what Sluice must do, so a feature that does nothing leaves it stuck. The checker judges the rest.
Its lone pods are never bound unless it is about nodes.
"""

import asyncio

from soak.scenarios import kinds, lifecycle, nodes, quota
from soak.scenarios.round import Round

_EVERY = 400  # workloads from the start of one round to that of the next


async def run(users, ended, *, with_worker):
    """Plays each at least once. Like the faults, the rounds are spread over the work."""

    async def repeat(scenario):
        while not ended.is_set():
            due = users.done.total() + _EVERY
            await Round(users, ended).play(scenario)
            while users.done.total() < due and not ended.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.2)

    scenarios = [*quota.SCENARIOS, *nodes.SCENARIOS, *lifecycle.SCENARIOS, *kinds.SCENARIOS]
    await asyncio.gather(*map(repeat, scenarios + [kinds.dispatch] * with_worker))
