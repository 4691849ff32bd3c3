"""The SDK's emitter and the bus, set up alike, and the SDK's record schema."""

import json
from copy import deepcopy
from importlib.resources import files
from types import SimpleNamespace
from typing import Any, NamedTuple

from agent_hooks import CompositionConfig, EnforcementMode, InterceptionEmitter
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from verdictbus import InterceptionBlocked


def _schema(name):
    return json.loads((files("agent_hooks") / f"schema/{name}.schema.json").read_bytes())


RECORD_SCHEMA = Draft202012Validator(
    _schema("interception-record"),
    registry=Resource.from_contents(_schema("interception-point")) @ Registry(),
)


class Result(NamedTuple):
    record: dict[str, Any]
    target: Any
    """None if the action may not go ahead."""


async def from_sdk(context, interceptors, composition=None, mode="enforce", **options):
    """`interceptors` is `{id: function}`."""
    emitter = InterceptionEmitter(
        mode=EnforcementMode(mode), composition=CompositionConfig.from_wire(composition), **options
    )
    for id, function in interceptors.items():
        emitter.register(SimpleNamespace(intercept=function), id)
    context = deepcopy(context)
    record = await emitter.emit_unchecked(context)
    return Result(record.to_wire(), context["target"] if record.proceeds else None)


async def from_bus(bus, context):
    try:
        outcome = await bus.emit(deepcopy(context))
        result = Result(outcome.record.to_wire(), outcome.target)
    except InterceptionBlocked as blocked:
        result = Result(blocked.result.to_wire(), None)
    RECORD_SCHEMA.validate(result.record)
    return result
