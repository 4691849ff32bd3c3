"""Compares three accounts of a run: the callers', the workers' and the stream's."""

import math
from collections import Counter
from typing import NamedTuple

from chaos.traffic import HUNG, PERMIT


class Stored(NamedTuple):
    number: int
    kind: str
    permits: bool


class Breaches(NamedTuple):
    """The numbers of the emissions that broke each promise."""

    permits_not_given: set[int]
    permits_not_recorded: set[int]
    recorded_twice: set[int]
    hung: set[int]


def first_allows(verdict_log):
    """When an interceptor first allowed each emission, by the log that its replicas share."""
    allows = {}
    for number, decision, at in map(str.split, verdict_log.splitlines()):
        if decision == "allow":
            allows.setdefault(int(number), float(at))
    return allows


def check(calls, verdict_logs, stream):
    """`verdict_logs` has the text of each bound interceptor's log."""
    allows = [first_allows(log) for log in verdict_logs]
    heard_at = {call.number: call.ended for call in calls if call.heard == PERMIT}
    recorded = {event.number for event in stream if event.kind == "emission" and event.permits}
    # An agent's report of its own denial may stand beside the gateway's record, once.
    copies = Counter((event.number, event.kind) for event in stream)

    def was_given(number):
        # A thawed worker may allow what the gateway has long since answered. That is too late.
        return all(each.get(number, math.inf) < heard_at.get(number, math.inf) for each in allows)

    return Breaches(
        permits_not_given={n for n in heard_at.keys() | recorded if not was_given(n)},
        permits_not_recorded=heard_at.keys() - recorded,
        recorded_twice={number for (number, _), count in copies.items() if count > 1},
        hung={call.number for call in calls if call.heard == HUNG},
    )
