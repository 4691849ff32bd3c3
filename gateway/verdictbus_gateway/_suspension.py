"""An emission that waits for a person: what is kept of it, and what their decision means."""

from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import UNSET

from verdictbus import (
    ALLOW,
    Decision,
    InterceptionPoint,
    InterceptorResponse,
    Transform,
    Verdict,
    _approvals,
)
from verdictbus._audit import ApprovalEvent
from verdictbus._contract.verdict import HostError
from verdictbus_gateway._composition import Consult
from verdictbus_gateway._masks import unredacted


class Ticket(msgspec.Struct, frozen=True, kw_only=True):
    """The little that a gateway needs to answer "still waiting". It holds no payload."""

    version: int = _approvals.VERSION
    id: str
    agent: str
    point: InterceptionPoint
    requested_at: datetime
    expires_at: datetime


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    """All that another replica needs to go on, without asking any interceptor again."""

    version: int = _approvals.VERSION
    pipeline: str
    context: msgspec.Raw
    """As the agent sent it, before any transform or redaction."""
    answers: list[list[InterceptorResponse]]
    """What composition was sent at each step so far."""
    timings_ms: dict[str, float]
    approvals: list[ApprovalEvent]


class Resumption(NamedTuple):
    ticket: Ticket
    progress: Progress
    decision: _approvals.Decision
    is_abandoned: bool

    def verdict_on(self, step: Consult, redact: tuple[str, ...]) -> Verdict:
        """The verdict that stands in for the deny at which the emission stopped."""
        decision = self.decision
        if decision.outcome == "expired":
            return HostError.APPROVAL_RESOLVER_FAILED.verdict("nobody decided in time")
        if decision.outcome == "reject":
            return Verdict.deny(reason="rejected", message=decision.note)
        if decision.context_identity != step.request.context_identity:
            return HostError.APPROVAL_IDENTITY_MISMATCH.verdict("the approval is for other content")
        if self.is_abandoned:
            return HostError.APPROVAL_RESOLVER_FAILED.verdict("the agent had stopped waiting")
        if decision.target is UNSET:
            return ALLOW
        edited = unredacted(decision.target, step.context.target, redact)
        return Verdict(Decision.TRANSFORM, "edited", transform=Transform("$target", edited))
