"""Errors, in the shape that OpenAI clients expect."""

from collections.abc import Mapping

from starlette.responses import JSONResponse

from verdictbus import InterceptionBlocked


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        code: str | None,
        message: str,
        *,
        kind: str = "invalid_request_error",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        error = {"message": message, "type": kind, "param": None, "code": code}
        self.response = JSONResponse({"error": error}, status, headers)


def bad_request(problem: str) -> ApiError:
    return ApiError(400, "invalid_request", problem)


def unsupported(what: str) -> ApiError:
    return ApiError(400, "unsupported", f"the proxy cannot evaluate {what}, so it refuses it")


def bad_upstream(problem: str, status: int = 502) -> ApiError:
    return ApiError(status, "bad_upstream", f"the upstream {problem}", kind="upstream_error")


def denied(blocked: InterceptionBlocked) -> ApiError:
    # A policy's own message could quote what it blocked, and the exception's text leaves it out.
    return _forbidden(blocked.verdict.reason or "denied", str(blocked))


def unsendable(what: str) -> ApiError:
    message = f"a transform left {what}, which a chat completion cannot carry"
    return _forbidden("host_error:transform_invalid", message)


def _forbidden(reason: str, message: str) -> ApiError:
    return ApiError(403, reason, message, kind="policy_error", headers={"x-should-retry": "false"})
