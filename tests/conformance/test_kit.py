"""The SDK's conformance kit, through the client, the broker, the gateway and workers."""

from collections import Counter

import pytest
from agent_hooks.ctk.runner import run_vector

from conformance.harness import APPLICABLE, UNDECLARED, VECTORS, BusHarness
from conformance.reference import RECORD_SCHEMA
from verdictbus import InterceptionBlocked


class SessionHarness(BusHarness):
    async def run(self):
        run = await super().run()
        for record in run.records:
            RECORD_SCHEMA.validate(record)
        return run

    async def run_agent(self, bus, scenario):
        async with bus.session(agent_id="kit", tools_registered=sorted(scenario.tools)) as session:
            messages = [scenario.input | {"content": await session.input(**scenario.input)}]
            for scripted in scenario.model_script:
                messages = await session.pre_model_call(model_id="mock", messages=messages)
                response = await session.post_model_call(
                    model_id="mock",
                    content=scripted.content,
                    tool_calls=scripted.tool_calls,
                    finish_reason=scripted.finish_reason,
                )
                if not response["tool_calls"]:
                    return await session.output(content=response["content"])
                results = [await self._use_tool(session, call) for call in response["tool_calls"]]
                messages = [
                    *messages,
                    *({"role": "tool", "content": result} for result in results),
                    {"role": "assistant", "content": response["content"] or ""},
                ]
        return None

    async def _use_tool(self, session, call):
        named = {"call_id": call["id"], "name": call["name"]}
        try:
            args = await session.pre_tool_call(**named, args=call["args"])
            value, is_error = self.invoke_tool(call["name"], args)
            return await session.post_tool_call(**named, args=args, value=value, is_error=is_error)
        except InterceptionBlocked as blocked:
            if blocked.is_host_error:
                raise
            return f"blocked: {blocked.verdict.reason}"


@pytest.mark.parametrize("vector", APPLICABLE, ids=lambda vector: vector["id"])
async def test_the_vector_passes(vector, broker, tmp_path):
    result = await run_vector(SessionHarness(broker.url, tmp_path), vector)
    assert (result.status, result.failures) == ("pass", [])


async def test_47_vectors_apply_and_the_kit_itself_skips_the_rest(broker, tmp_path):
    lacking = Counter()
    for vector in VECTORS:
        if vector not in APPLICABLE:
            result = await run_vector(SessionHarness(broker.url, tmp_path), vector)
            assert result.status == "skip"
            lacking.update(UNDECLARED.intersection(vector["capabilities"]))
    assert (len(APPLICABLE), len(VECTORS)) == (47, 75)
    assert lacking == {"host_declaration": 24, "incremental_output": 4}
