"""Screens the history that a client sends, raw, on every turn.

Verdicts are remembered so that each message is evaluated once. Whatever has been forgotten, after
a restart or at another replica, is evaluated again and never taken on trust.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from verdictbus import InterceptionBlocked, Session
from verdictbus._contract import strict_json
from verdictbus_gateway._proxy.chat_request import Message
from verdictbus_gateway._proxy.draft import parse_arguments
from verdictbus_gateway._proxy.errors import bad_request

_MEMORY_BYTES = 64 * 1024 * 1024
_BYTES_PER_ENTRY = 256


class Ruling(NamedTuple):
    replacement: bytes | None
    """The JSON of the content to use instead, if any."""

    @property
    def size(self) -> int:
        return _BYTES_PER_ENTRY + len(self.replacement or b"")

    def apply(self, message: Message) -> Message:
        if self.replacement is None:
            return message
        return {**message, "content": msgspec.json.decode(self.replacement)}


class Memory:
    """The rulings most recently used, by a digest of what they were about."""

    def __init__(self) -> None:
        self._rulings: OrderedDict[bytes, Ruling] = OrderedDict()
        self._size = 0

    def recall(self, key: bytes) -> Ruling | None:
        if key in self._rulings:
            self._rulings.move_to_end(key)
        return self._rulings.get(key)

    def keep(self, key: bytes, ruling: Ruling) -> None:
        if previous := self._rulings.pop(key, None):
            self._size -= previous.size
        self._rulings[key] = ruling
        self._size += ruling.size
        while self._size > _MEMORY_BYTES:
            self._size -= self._rulings.popitem(last=False)[1].size


async def screen(
    session: Session, messages: list[Message], memory: Memory, scope: object
) -> list[Message]:
    """The history as the model may see it. Rulings are shared only within one `scope`."""
    roles = [message["role"] for message in messages]
    last_answer = _last(roles, "assistant")
    question = _last(roles, "user")
    calls: dict[str, dict[str, Any]] = {}
    screened = []
    for index, message in enumerate(messages):
        if message["role"] not in ("user", "tool"):
            calls |= {call["call_id"]: call for call in _calls_in(message)}
            screened.append(message)
            continue
        call = calls.get(message["tool_call_id"]) if message["role"] == "tool" else None
        if message["role"] == "tool" and call is None:
            raise bad_request(f"messages[{index}] answers no earlier tool call")
        key = hashlib.sha256(msgspec.json.encode((scope, message, call), order="sorted")).digest()
        is_new = index > last_answer
        # What the model is about to answer is always evaluated, even if it was said before.
        is_current = is_new and (call is not None or index == question)
        ruling = None if is_current else memory.recall(key)
        if ruling is None:
            try:
                ruling = await _evaluate(session, message["content"], call)
            except InterceptionBlocked as blocked:
                if blocked.is_host_error:
                    raise
                reason = blocked.verdict.reason or "denied"
                ruling = Ruling(msgspec.json.encode(f"[blocked by policy: {reason}]"))
                if is_new and call is None:
                    memory.keep(key, ruling)
                    raise
            memory.keep(key, ruling)
        screened.append(ruling.apply(message))
    return screened


async def _evaluate(session: Session, content: Any, call: dict[str, Any] | None) -> Ruling:
    if call is None:
        checked = await session.input(content=content)
    else:
        checked = await session.post_tool_call(**call, value=content)
    if checked is content:
        return Ruling(None)
    # The API takes text or a list of parts, and a transform may have left anything.
    sendable = checked if isinstance(checked, str | list) else strict_json.encode(checked).decode()
    return Ruling(msgspec.json.encode(sendable))


def _calls_in(message: Message) -> Iterator[dict[str, Any]]:
    calls = message.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        match call:
            case {"id": str(id), "function": {"name": str(name), "arguments": str(arguments)}}:
                yield {"call_id": id, "name": name, "args": parse_arguments(arguments)}


def _last(roles: list[str], role: str) -> int:
    return max((index for index, each in enumerate(roles) if each == role), default=-1)
