"""A control plane for AI agents. This package is all that an agent or an interceptor imports."""

from verdictbus._agent.bus import Bus, connect
from verdictbus._agent.outcome import EmitOutcome, InterceptionBlocked
from verdictbus._agent.session import Session
from verdictbus._audit import AuditEvent
from verdictbus._contract.approval import ApprovalRequest, ApprovalResolution
from verdictbus._contract.context import AgentContext
from verdictbus._contract.points import InterceptionPoint
from verdictbus._contract.record import EnforcementMode, InterceptionRecord
from verdictbus._contract.response import InterceptorResponse
from verdictbus._contract.verdict import ALLOW, Decision, Evidence, Transform, Verdict, Warning
from verdictbus._transport.errors import BrokerError

__all__ = [
    "ALLOW",
    "AgentContext",
    "ApprovalRequest",
    "ApprovalResolution",
    "AuditEvent",
    "BrokerError",
    "Bus",
    "Decision",
    "EmitOutcome",
    "EnforcementMode",
    "Evidence",
    "InterceptionBlocked",
    "InterceptionPoint",
    "InterceptionRecord",
    "InterceptorResponse",
    "Session",
    "Transform",
    "Verdict",
    "Warning",
    "connect",
]
