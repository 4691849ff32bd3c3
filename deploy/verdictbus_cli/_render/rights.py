"""Who may do what on the broker, as tables. Whatever is not listed here is forbidden."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from verdictbus._transport.jetstream import API
from verdictbus._transport.subjects import Subjects

GATEWAY = "gateway"

_ASKS = {
    GATEWAY: ["{ns}.audit.*.*.*.*"],
    "agent": ["{ns}.emit.*.{name}", "{ns}.resume.{name}.*", "{ns}.report.{name}"],
    "auditor": ["$KV.{cursors}.{name}"],
}
_SERVES = {
    GATEWAY: ["{ns}.emit.*.*", "{ns}.resume.*.*", "{ns}.report.*"],
    "interceptor": ["{ns}.intercept.{name}.*", "{ns}.locate.{name}", "{ns}.hedge.{name}.*"],
    "resolver": ["{ns}.resolve.{name}"],
}
# Nobody may delete or purge a stream, or create a consumer, which can deliver to any subject.
_STREAM_VERBS = {
    GATEWAY: {"{audit}": ["INFO", "CREATE"], "KV_{cursors}": ["INFO", "CREATE"]},
    "admin": {
        "{audit}": ["INFO", "CREATE", "UPDATE", "MSG.GET"],
        "KV_{cursors}": ["INFO", "CREATE"],
    },
    "auditor": {"{audit}": ["INFO", "MSG.GET"], "KV_{cursors}": ["INFO", "MSG.GET"]},
}
_ASK_FOR_STATUS = {"admin", "auditor"}
_WORKERS = {"interceptor", "resolver"}


class User(NamedTuple):
    role: str
    name: str = ""
    """A token: the worker's id, the agent's token or the auditor's name."""

    @property
    def login(self) -> str:
        kind = "worker" if self.is_worker else self.role
        return f"{kind}-{self.name}" if self.name else kind

    @property
    def is_worker(self) -> bool:
        return self.role in _WORKERS

    @property
    def asks_for_status(self) -> bool:
        return self.role in _ASK_FOR_STATUS

    def asks(self, subjects: Subjects) -> list[str]:
        """The subjects on which the gateway or a stream takes this user's requests."""
        return self._fill([*_ASKS.get(self.role, []), *self._stream_calls()], subjects)

    def serves(self, subjects: Subjects) -> list[str]:
        return self._fill(_SERVES.get(self.role, []), subjects)

    def _stream_calls(self) -> Iterator[str]:
        for stream, verbs in _STREAM_VERBS.get(self.role, {}).items():
            yield from (f"{API}.STREAM.{verb}.{stream}" for verb in verbs)

    def _fill(self, patterns: Iterable[str], subjects: Subjects) -> list[str]:
        streams = {purpose: subjects.stream(purpose) for purpose in ("audit", "cursors")}
        return [each.format(ns=subjects.namespace, name=self.name, **streams) for each in patterns]
