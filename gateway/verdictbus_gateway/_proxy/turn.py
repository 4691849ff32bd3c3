"""One request, as a run through the eight points."""

from collections.abc import Mapping
from typing import Any

from verdictbus import Bus, Session
from verdictbus._contract import strict_json
from verdictbus_gateway._proxy.answer import Answer
from verdictbus_gateway._proxy.chat_request import ChatRequest
from verdictbus_gateway._proxy.errors import unsendable
from verdictbus_gateway._proxy.history import Memory, screen
from verdictbus_gateway._proxy.upstream import Upstream


class Guard:
    def __init__(self, bus: Bus, upstream: Upstream, agent_id: str) -> None:
        self._bus = bus
        self._upstream = upstream
        self._agent_id = agent_id
        self._memory = Memory()

    async def complete(
        self, request: ChatRequest, conversation: str | None, credentials: Mapping[str, str]
    ) -> Answer:
        """Raises `InterceptionBlocked` or `ApiError`, and then nothing has been released."""
        tools = request.declared_tools()
        async with self._bus.session(
            agent_id=self._agent_id,
            session_id=conversation,
            framework="openai-proxy",
            tools_registered=[tool["name"] for tool in tools],
        ) as session:
            scope = (conversation, credentials)
            messages = await session.pre_model_call(
                model_id=request.model,
                messages=await screen(session, request.messages, self._memory, scope),
                tools=tools or None,
                params=request.parameters,
            )
            draft = await self._upstream.complete(request.for_upstream(messages), credentials)
            response = await session.post_model_call(
                model_id=request.model,
                content=draft.content,
                tool_calls=draft.tool_calls,
                finish_reason=draft.finish_reason or "",
                usage=draft.usage,
            )
            calls = [await _permit_call(session, call) for call in response["tool_calls"]]
            content = response["content"]
            # Text beside tool calls reaches the client too, so it is output as well.
            if content is not None or not calls:
                content = await session.output(content=content)
            if not isinstance(content, str | None):
                raise unsendable("content that is not text")
        finish_reason = _finish_reason(response["finish_reason"], bool(calls))
        return Answer(request, content, calls, finish_reason, draft.usage, draft.is_refusal)


async def _permit_call(session: Session, call: dict[str, Any]) -> dict[str, Any]:
    match call:
        case {"id": str(id), "name": str(name), "args": args}:
            args = await session.pre_tool_call(call_id=id, name=name, args=args)
            # Written from what was evaluated, so no parser of the client's can read it otherwise.
            arguments = args if isinstance(args, str) else strict_json.encode(args).decode()
            return {
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
    raise unsendable("a tool call with no id, name or args")


def _finish_reason(given: object, has_calls: bool) -> str:
    """One of the API's own words, and true of what the verdicts left."""
    if given in ("length", "content_filter"):
        return str(given)
    return "tool_calls" if has_calls else "stop"
