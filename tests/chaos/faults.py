"""The seeded schedule, and what each fault does to a process."""

import asyncio
import itertools
import random
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM
from typing import NamedTuple

from chaos.stack import HEDGED, PLAIN

SIGNALS = {"kill": SIGKILL, "freeze": SIGSTOP, "restart": SIGTERM}
TARGETS = (HEDGED, PLAIN, "gateway", "follower", "leader")
KINDS = tuple(itertools.product(TARGETS, SIGNALS))

# Longer than an interceptor's timeout, so that only hedging can save a frozen worker's calls.
_FREEZE_SECONDS = (1.2, 2.0)


class Fault(NamedTuple):
    target: str
    action: str
    replica: int = 0
    freeze_seconds: float = _FREEZE_SECONDS[1]


def schedule(seed, rounds=1):
    """Each round has every kind of fault once."""
    chance = random.Random(seed)
    return [
        Fault(*kind, chance.randrange(2), chance.uniform(*_FREEZE_SECONDS))
        for _ in range(rounds)
        for kind in chance.sample(KINDS, len(KINDS))
    ]


async def choose_victim(stack, fault):
    leader = await stack.leader()
    if fault.target == "leader":
        return leader
    followers = [node for node in stack.nodes if node is not leader]
    pairs = stack.workers | {"gateway": stack.gateways, "follower": followers}
    return pairs[fault.target][fault.replica]


async def inflict(stack, fault, victim):
    """Returns once the victim is back. A leader stays away until another has been elected."""
    victim.process.signal(SIGNALS[fault.action])
    if fault.action == "freeze":
        await asyncio.sleep(fault.freeze_seconds)
    else:
        await asyncio.to_thread(victim.process.wait)
    if fault.target == "leader":
        await stack.leader(without=victim)
    if fault.action == "freeze":
        victim.process.signal(SIGCONT)
    else:
        await victim.start()
