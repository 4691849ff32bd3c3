"""An agent whose first answer is sent back. Start `verdictbus up pipeline.yaml` first."""

import asyncio

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    FunctionInvocationLayer,
    Message,
)

import verdictbus
from verdictbus.adapters.agent_framework import middleware


class StandInClient(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
    """Stands in for a model. It adds the marker only when it is told to."""

    async def _inner_get_response(self, *, messages, **_):
        heard = messages[-1].text
        draft = "4. Task complete." if "Task complete." in heard else "4"
        print(f"the model hears {heard!r} and drafts {draft!r}")
        return ChatResponse(messages=[Message("assistant", [draft])])


async def main():
    async with verdictbus.connect() as bus:
        agent = Agent(client=StandInClient(), middleware=[middleware(bus, agent_id="sre")])
        print((await agent.run("What is 2 + 2?")).text)


if __name__ == "__main__":
    asyncio.run(main())
