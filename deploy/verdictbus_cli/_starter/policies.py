"""Your interceptors. `pipeline.yaml` says where each is asked."""

from verdictbus import ALLOW, AgentContext, Verdict


class RefundLimit:
    def __init__(self, limit: float) -> None:
        self.limit = limit

    def intercept(self, context: AgentContext) -> Verdict:
        call = context["tool_call"]
        if call["name"] == "refund" and call["args"]["amount"] > self.limit:
            return Verdict.deny(reason="refund_too_large", message=f"The limit is {self.limit}.")
        return ALLOW
