"""Identity providers (§10.1): `jcs-sha256`, none, or a function of the operator's."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

from verdictbus._contract.canonical import canonical
from verdictbus._contract.context import AgentContext, invalid
from verdictbus._contract.points import LAYOUTS, Shape
from verdictbus._contract.strict_json import NotJson, Survey
from verdictbus._contract.verdict import Denial, HostError


class IdentityProvider(NamedTuple):
    name: str | None
    identify: Callable[[AgentContext, Survey], str | None]
    """Raises `Denial` for a context that it cannot identify."""


def _jcs_sha256(context: AgentContext, found: Survey) -> str:
    required = LAYOUTS[context["interception_point"]].required
    preimage = {name: _project(context[name], shape) for name, shape in required.items()}
    preimage["target"] = context["target"]
    try:
        return "sha256:" + hashlib.sha256(canonical(preimage, found)).hexdigest()
    except NotJson as problem:
        raise invalid(problem) from None


def _project(value: Any, shape: Shape) -> Any:
    # A context redacted for an approver may have text in place of an object.
    if isinstance(shape, dict) and isinstance(value, dict):
        return {name: value[name] for name in shape}
    return value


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
