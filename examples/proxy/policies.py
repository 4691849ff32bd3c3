"""Two small interceptors. Neither knows that the agent is behind a proxy."""

import json
import re

from verdictbus import ALLOW, Decision, Transform, Verdict

CARD = re.compile(r"\d{4}(?: \d{4}){3}")


def mask_cards(context):
    masked, found = CARD.subn("[card]", json.dumps(context["target"], ensure_ascii=False))
    if not found:
        return ALLOW
    return Verdict(Decision.TRANSFORM, transform=Transform("$target", json.loads(masked)))


def deny_deletes(context):
    if context["tool_call"]["name"].startswith("delete"):
        return Verdict.deny(reason="deletes_not_allowed")
    return ALLOW
