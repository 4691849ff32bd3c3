"""Writes what has passed its verdicts as a chat completion, whole or as server-sent events."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.responses import Response

from verdictbus_gateway._proxy.chat_request import ChatRequest

# Some event-stream readers have a line limit of 64 KiB.
_CHUNK_LENGTH = 4096


@dataclass(frozen=True)
class Answer:
    request: ChatRequest
    content: str | None
    tool_calls: list[dict[str, Any]]
    finish_reason: str
    usage: dict[str, int] | None
    is_refusal: bool

    def response(self) -> Response:
        head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk" if self.request.stream else "chat.completion",
            "created": int(time.time()),
            "model": self.request.model,
        }
        if not self.request.stream:
            return Response(
                msgspec.json.encode(head | self._whole()), media_type="application/json"
            )
        events = [msgspec.json.encode(head | chunk) for chunk in self._chunks()]
        body = b"".join(b"data: %s\n\n" % event for event in (*events, b"[DONE]"))
        return Response(body, headers={"cache-control": "no-cache"}, media_type="text/event-stream")

    @property
    def _text_member(self) -> str:
        return "refusal" if self.is_refusal else "content"

    def _whole(self) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": None}
        message[self._text_member] = self.content
        if self.tool_calls:
            message["tool_calls"] = self.tool_calls
        choice = {"index": 0, "message": message, "finish_reason": self.finish_reason}
        return {"choices": [choice], "usage": self.usage}

    def _chunks(self) -> Iterator[dict[str, Any]]:
        yield _chunk({"role": "assistant"})
        text = self.content or ""
        for start in range(0, len(text), _CHUNK_LENGTH):
            yield _chunk({self._text_member: text[start : start + _CHUNK_LENGTH]})
        for index, call in enumerate(self.tool_calls):
            yield _chunk({"tool_calls": [{"index": index, **call}]})
        yield _chunk({}, self.finish_reason)
        if self.request.include_usage and self.usage:
            yield {"choices": [], "usage": self.usage}


def _chunk(delta: dict[str, Any], finish_reason: str | None = None) -> dict[str, Any]:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
