"""The demo's two interceptors."""

import re

from verdictbus import ALLOW, AgentContext, Decision, Transform, Verdict


def shell_guard(context: AgentContext) -> Verdict:
    if context["target"]["command"].startswith("rm "):
        return Verdict.deny(reason="destructive_command")
    return ALLOW


def redact_addresses(context: AgentContext) -> Verdict:
    masked = re.sub(r"\w+@\w+\.\w+", "[email]", context["target"]["content"])
    return Verdict(Decision.TRANSFORM, "pii_masked", transform=Transform("$target.content", masked))
