"""The emitter that Agent Framework is given for one run. It emits through our `Session`."""

import asyncio
import weakref
from contextlib import suppress

import agent_hooks

from verdictbus._agent.outcome import EmitOutcome, InterceptionBlocked
from verdictbus._agent.session import Session
from verdictbus._capacity import Tasks
from verdictbus._contract.context import AgentContext
from verdictbus._contract.points import InterceptionPoint as Point
from verdictbus._contract.verdict import Verdict

# The session writes these members itself.
_ENVELOPE = {"spec", "interception_point", "timestamp", "sequence", "agent", "session", "target"}

_late_shutdowns = Tasks()


class Blocked(InterceptionBlocked, agent_hooks.InterceptionBlocked):  # type: ignore[misc]
    """The framework knows a block only by the SDK's class."""

    @classmethod
    def of(cls, blocked: InterceptionBlocked) -> "Blocked":
        return cls(blocked.result, blocked.verdict, blocked.extensions)


class Run:
    """A run inside a session that the application opens and closes."""

    def __init__(self, session: Session) -> None:
        self.session = session

    async def start(self, tools: list[str]) -> None:
        """The application has emitted `agent_startup`."""

    async def end(self, reason: str) -> None:
        """The application will emit `agent_shutdown`."""

    def end_when_dropped(self, stream: object) -> None:
        """The application will emit `agent_shutdown`."""

    async def emit(self, draft: AgentContext) -> EmitOutcome:
        """The outcome always holds the whole target: None would read as "unchanged"."""
        fields = {name: value for name, value in draft.items() if name not in _ENVELOPE}
        try:
            return await self.session._emit(Point(draft["interception_point"]), **fields)
        except InterceptionBlocked as blocked:
            raise Blocked.of(blocked) from None

    async def refuse(self, point: Point, verdict: Verdict) -> Blocked:
        return Blocked.of(await self.session._refuse(point, verdict))


class OwnRun(Run):
    """A run that is a whole session."""

    async def start(self, tools: list[str]) -> None:
        try:
            await self.session._start(tools)
        except InterceptionBlocked as blocked:
            raise Blocked.of(blocked) from None

    async def end(self, reason: str) -> None:
        await self.session._end(reason)

    def end_when_dropped(self, stream: object) -> None:
        """The framework has no hook for a stream that is started and then never read."""
        weakref.finalize(stream, self._abandon, asyncio.get_running_loop())

    def _abandon(self, loop: asyncio.AbstractEventLoop) -> None:
        if self.session._open:
            with suppress(RuntimeError):  # The loop has closed, and the bus with it.
                loop.call_soon_threadsafe(lambda: _late_shutdowns.spawn(self.end("cancelled")))
