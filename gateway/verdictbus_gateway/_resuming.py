"""Answers an agent that asks after an emission which waits for a person."""

import asyncio
import time
from contextlib import suppress

import msgspec

from verdictbus._transport import wire
from verdictbus._transport.connection import Connection, Message
from verdictbus._transport.errors import BrokerError
from verdictbus_gateway._suspension import Resumption
from verdictbus_gateway._waiting_room import WaitingRoom

NOT_PENDING = "no such emission is pending"

# Without it, a client that ignores `retry_after_ms` would ask as fast as it could.
_HOLD_SECONDS = 0.25
_FRESH_SECONDS = 1.0


def read_resume(message: Message) -> tuple[str, str]:
    """The id that is asked after, and the token of the agent that asks."""
    agent = message.subject.split(".")[2]
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(message.body, type=wire.Resume).id, agent
    return "", agent


async def collect(connection: Connection, room: WaitingRoom, message: Message) -> Resumption | None:
    """Returns the emission if this request is to finish it, and otherwise replies itself."""
    arrived_at, seconds_left = time.monotonic(), wire.seconds_left(message.headers)
    if seconds_left is not None and seconds_left <= wire.CLOCK_SKEW_SECONDS:
        return None
    id, agent = read_resume(message)
    reply = msgspec.json.encode(wire.Reply(proceeds=False, error=NOT_PENDING))
    try:
        ticket = await room.ticket(id)
        if ticket and ticket.agent == agent:
            decision = await room.decision_on(ticket)
            # Only a request that has just arrived shows that the agent is still there.
            if decision is None or time.monotonic() - arrived_at > _FRESH_SECONDS:
                await asyncio.sleep(_HOLD_SECONDS)
                reply = room.pending(ticket)
            elif resumption := await room.release(ticket, decision):
                return resumption
    except BrokerError:
        return None
    connection.reply(message.reply_to, reply)
    return None
