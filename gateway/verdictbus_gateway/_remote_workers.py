"""Calls workers over the bus."""

import msgspec

from verdictbus import ApprovalRequest
from verdictbus._capacity import Capacity
from verdictbus._contract.context import Context
from verdictbus._transport import wire
from verdictbus._transport.connection import Connection
from verdictbus._transport.errors import Overloaded
from verdictbus_gateway._pipeline_file import Binding, Limits


class RemoteWorkers:
    def __init__(self, connection: Connection, limits: Limits) -> None:
        self._connection = connection
        self._limits = limits
        self._shares: dict[str, Capacity] = {}

    async def intercept(self, binding: Binding, context: Context, timeout: float) -> bytes:
        subject = self._connection.subjects.intercept(binding.id, context.point)
        headers = {wire.TARGET_OFFSET_HEADER: str(context.target_offset)}
        return await self._call(binding.id, subject, context.encoded, timeout, headers)

    async def resolve(self, resolver: str, request: ApprovalRequest, timeout: float) -> bytes:
        subject = self._connection.subjects.resolve(resolver)
        return await self._call(resolver, subject, msgspec.json.encode(request), timeout, {})

    async def _call(
        self, worker: str, subject: str, body: bytes, timeout: float, headers: dict[str, str]
    ) -> bytes:
        share = self._share_of(worker)
        if not share.take(len(body)):
            raise Overloaded(f"overloaded, at its share of the gateway: {share}")
        try:
            headers |= wire.deadline_header(timeout)
            return (await self._connection.request(subject, body, timeout, headers)).body
        finally:
            share.give_back(len(body))

    def _share_of(self, worker: str) -> Capacity:
        """Half of the gateway, so that a stuck worker leaves room for everyone else's emissions."""
        if worker not in self._shares:
            limits = self._limits
            self._shares[worker] = Capacity(
                limits.max_in_flight // 2, limits.max_in_flight_mib * 2**20 // 2
            )
        return self._shares[worker]
