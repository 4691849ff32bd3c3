"""An interceptor that writes each verdict down before it gives it."""

import os
import time

from verdictbus import ALLOW, Verdict


class Witness:
    def __init__(self, id, log):
        self._id = id
        self._log = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    async def intercept(self, context):
        verdict = Verdict.deny(reason="asked_to") if self._id in str(context["target"]) else ALLOW
        # One unbuffered append, so that kill -9 cannot lose a verdict that was sent.
        line = f"{context['sequence']} {verdict.decision.value} {time.monotonic()}\n"
        os.write(self._log, line.encode())
        return verdict
