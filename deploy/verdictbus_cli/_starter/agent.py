"""An agent with its model left out. Start `verdictbus up pipeline.yaml` first."""

import asyncio

import verdictbus


async def main() -> None:
    async with verdictbus.connect() as bus, bus.session(agent_id="support") as session:
        await session.input(content="Please refund my two orders.")

        for amount in (40, 900):
            try:
                args = await session.pre_tool_call(
                    call_id=f"call-{amount}", name="refund", args={"amount": amount}
                )
                print(f"refunding {args['amount']}")
            except verdictbus.InterceptionBlocked as blocked:
                if blocked.is_host_error:
                    raise
                print(f"not refunding {amount}: {blocked.verdict.reason}")

        async for chunk in session.output_stream(["Receipt sent to ann@", "example.com today."]):
            print(chunk, end="")
        print()


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except verdictbus.InterceptionBlocked as blocked:
        raise SystemExit(blocked) from None
