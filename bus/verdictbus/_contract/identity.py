"""Identity providers (§10.1): `jcs-sha256`, none, or a function of the operator's."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Raw

from verdictbus._contract.canonical import canonical, encode_sorted
from verdictbus._contract.context import AgentContext, invalid
from verdictbus._contract.points import LAYOUTS, Shape
from verdictbus._contract.strict_json import NotJson, Survey
from verdictbus._contract.verdict import Denial, HostError


_PREIMAGES = {point: layout.required | {"target": object} for point, layout in LAYOUTS.items()}


class IdentityProvider(NamedTuple):
    name: str | None
    identify: Callable[[AgentContext, Survey], str | None]
    """Raises `Denial` for a context that it cannot identify."""


def _jcs_sha256(context: AgentContext, found: Survey) -> str:
    def project(value: Any, shape: Shape) -> object:
        if type(value) is str:
            return value
        # A context redacted for an approver may have text in place of an object.
        if isinstance(shape, dict) and isinstance(value, dict):
            return {name: project(value[name], inner) for name, inner in shape.items()}
        # The target is most of a context and stands in it twice, so it is encoded once.
        return target if value is context["target"] else Raw(canonical(value, found))

    try:
        target = Raw(canonical(context["target"], found))
        preimage = project(context, _PREIMAGES[context["interception_point"]])
    except NotJson as problem:
        raise invalid(problem) from None
    # What is left is text under ASCII keys, and there msgspec's sorted form is the canonical one.
    return "sha256:" + hashlib.sha256(encode_sorted(preimage)).hexdigest()


JCS_SHA256 = IdentityProvider("jcs-sha256", _jcs_sha256)
NO_IDENTITY = IdentityProvider(None, lambda _context, _found: None)


def custom_identity(name: str, function: Callable[[AgentContext], object]) -> IdentityProvider:
    def identify(context: AgentContext, _found: Survey) -> str:
        try:
            identity = function(context)
        except Exception as error:
            problem = f"raised {type(error).__name__}"
        else:
            if isinstance(identity, str):
                return identity
            problem = "did not return a string"
        raise Denial(HostError.CONTEXT_INVALID, f"the identity provider {name} {problem}")

    return IdentityProvider(name, identify)
