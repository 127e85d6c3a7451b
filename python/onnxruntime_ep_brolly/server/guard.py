"""Decides which requests get in, and stops the work of a client that hangs up."""

import asyncio
import contextlib
import ipaddress
import secrets
from collections.abc import Collection
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .protocol import ApiError

MAX_BODY_BYTES = 8 << 20
BODY_SECONDS = 30


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    api_key: str | None
    # The web pages that may call, or "*".
    origins: Collection[str]
    # A page whose own name resolves to this machine sends no Origin with a GET, but that name.
    checks_host: bool
    # Running and waiting together.
    max_requests: int


async def _read_body(request: Request) -> bytes:
    too_large = ApiError(413, f"the body is larger than {MAX_BODY_BYTES >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise ApiError(408, f"the body did not arrive within {BODY_SECONDS} seconds") from None
    return bytes(body)


async def _no_message() -> Message:
    """The guard has the connection's messages to itself."""
    return await asyncio.Future[Message]()


class Guard:
    """A POST's state gets its `body`, and a `cleanup` stack that unwinds however it ends."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access
        self._requests = 0

    def _check(self, headers: Headers, path: str) -> None:
        access, origin = self._access, headers.get("origin")
        if origin is not None and not {origin, "*"} & set(access.origins):
            raise ApiError(403, f"pages of {origin:.200} may not call; see --allow-origin")
        host = headers.get("host", "localhost")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if access.checks_host and not is_loopback(name):
            raise ApiError(403, f"without --api-key, only localhost is served, not {name:.200}")
        if access.api_key and path != "/health":
            scheme, _, key = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(
                key.strip().encode("latin-1"), access.api_key.encode()
            )
            if scheme.lower() != "bearer" or not is_right:
                raise ApiError(401, "the API key is missing or wrong", code="invalid_api_key")

    async def _post(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._requests >= self._access.max_requests:
            raise ApiError(429, f"{self._requests} requests are running or waiting; see --queue")
        self._requests += 1
        try:
            request = Request(scope, receive)
            request.state.body = await _read_body(request)
            with contextlib.ExitStack() as request.state.cleanup:
                await self._run_while_connected(scope, receive, send)
        except ClientDisconnect:
            pass
        finally:
            self._requests -= 1

    async def _run_while_connected(self, scope: Scope, receive: Receive, send: Send) -> None:
        work = asyncio.ensure_future(self._app(scope, _no_message, send))
        # After the body, the only message is the end of the connection or of the response.
        end = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, end], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            end.cancel()
        await asyncio.wait([work])
        if not work.cancelled():
            work.result()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(Headers(scope=scope), scope["path"])
            await (self._post if scope["method"] == "POST" else self._app)(scope, receive, send)
        except ApiError as error:
            await error.response()(scope, receive, send)
