"""Stands in for a model, so that the example needs no API key."""

from agent_framework import (
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    Content,
    FunctionInvocationLayer,
    Message,
)


class StandInClient(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
    """Asks to refund the number that ends the question, then repeats what the tool said."""

    async def _inner_get_response(self, *, messages, **_):
        last = messages[-1].contents[0]
        if last.type == "function_result":
            reply = Content.from_text(last.result)
        else:
            amount = int(last.text.split()[-1])
            reply = Content.from_function_call("call-1", "refund", arguments={"amount": amount})
        return ChatResponse(messages=[Message("assistant", [reply])])
