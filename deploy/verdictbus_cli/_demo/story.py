"""What the demo's agent does, and what is said about it."""

from collections.abc import AsyncIterator
from typing import Protocol

from verdictbus import AuditEvent, Bus, InterceptionBlocked, Session
from verdictbus_cli._audit_commands import show_event
from verdictbus_cli._terminal import say

_GUARD = "tool-guard"
_TOOLS = ["count_rows", "drop_table"]
_CHUNKS = ("All is well. ", "Questions go to bob@", "example.com", ", who is on call.")


class Stage(Protocol):
    bus: Bus

    async def kill(self, worker: str) -> None: ...

    async def revive(self, worker: str) -> None: ...

    def trail(self) -> AsyncIterator[AuditEvent]: ...


async def tell(stage: Stage) -> None:
    async with stage.bus.session(agent_id="ops-agent", tools_registered=_TOOLS) as session:
        _scene("1. A harmless tool call is allowed")
        await _call(session, "count_rows")

        _scene("2. A dangerous one is blocked before it runs")
        await _call(session, "drop_table")

        _scene("3. A streamed answer is held back until it has been redacted")
        say("   the model streams  ", (" | ".join(_CHUNKS), "dim"))
        released = [chunk async for chunk in session.output_stream(_CHUNKS)]
        say("   the caller gets    ", ("".join(released), "cyan"))

        _scene(f"4. Silence is a denial: the {_GUARD} worker is killed")
        await stage.kill(_GUARD)
        await _call(session, "count_rows")
        say("   the worker comes back")
        await stage.revive(_GUARD)
        await _call(session, "count_rows")

    _scene("5. The audit trail has every decision, and none of the content")
    async for event in stage.trail():
        show_event(event)


def _scene(title: str) -> None:
    say()
    say((title, "bold"))


async def _call(session: Session, tool: str) -> None:
    call = f"   {tool}(orders)  "
    try:
        await session.pre_tool_call(call_id="call", name=tool, args={"table": "orders"})
    except InterceptionBlocked as blocked:
        verdict = blocked.verdict
        detail = f" ({verdict.message})" if blocked.is_host_error else ""
        say(call, ("denied", "red"), f": {verdict.reason}{detail}")
    else:
        say(call, ("allowed", "green"))
