"""The WSGI application behind an event loop, so that a slow client does not occupy a thread.

The loop receives a whole request, a pool thread computes the whole response, and the loop sends
it. Django's ASGI handler is not used, because it starts a thread and a database connection for
each request.
"""

import asyncio
import io
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from django.conf import settings

from annotate import wsgi
from protocols.files import MEGABYTE

type Message = dict[str, Any]

REQUEST_THREAD_COUNT, UPLOAD_THREAD_COUNT = 8, 4
MAX_IN_MEMORY_RESPONSE_BYTES = 16 * MEGABYTE
SEND_CHUNK_BYTES = 2**18
REQUEST_TIMEOUT_SECONDS = 30
"""The time allowed for a request's headers, and for its body to lag behind the minimum rate."""
MIN_BODY_BYTES_PER_SECOND = 5_000
DISCARD_TIMEOUT_SECONDS = 600
"""The time allowed for the unread remainder of a rejected request, whose size has no limit."""

_request_executor = ThreadPoolExecutor(REQUEST_THREAD_COUNT)
# Django authenticates an upload before it reads the body, so an upload cannot be received first.
# One that stalls after its buffered start blocks only a thread of this pool, until its timeout.
_upload_executor = ThreadPoolExecutor(UPLOAD_THREAD_COUNT)


class _RequestBody(io.RawIOBase):
    """The body that the ASGI callable `receive` delivers. A pool thread can read it as a file."""

    def __init__(self, receive: Callable[[], Awaitable[Message]]) -> None:
        self._receive, self._loop = receive, asyncio.get_running_loop()
        self._buffer, self._has_more = bytearray(), True
        self._remaining_seconds: float = REQUEST_TIMEOUT_SECONDS

    async def fill_buffer(self, byte_count: int) -> None:
        """Buffer `byte_count` bytes or all remaining bytes. Raises ConnectionError if the client
        disconnects.
        """
        while self._has_more and len(self._buffer) < byte_count:
            message = await self._receive_message()
            self._buffer += message["body"]
            self._has_more = message["more_body"]

    async def _receive_message(self) -> Message:
        """Return the next chunk's message. Raises ConnectionError on a disconnection or timeout.

        Waiting decrements `_remaining_seconds`, and received bytes increment it at the minimum
        rate. A timeout for each chunk would let a client send single bytes indefinitely.
        """
        deadline = self._loop.time() + self._remaining_seconds
        self._remaining_seconds = 0
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                message = await self._receive()
            if message["type"] != "http.disconnect":
                deadline += len(message["body"]) / MIN_BODY_BYTES_PER_SECOND
                self._remaining_seconds = min(deadline - self._loop.time(), REQUEST_TIMEOUT_SECONDS)
                return message
        raise ConnectionAbortedError("the client did not send the whole request in time")

    async def discard_rest(self) -> None:
        """Receive and drop the unread bytes, for at most DISCARD_TIMEOUT_SECONDS."""
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(DISCARD_TIMEOUT_SECONDS):
                while self._has_more:
                    self._buffer.clear()
                    await self.fill_buffer(1)

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        if self._has_more and not self._buffer:
            asyncio.run_coroutine_threadsafe(self.fill_buffer(len(target)), self._loop).result()
        chunk = self._buffer[: len(target)]
        del self._buffer[: len(chunk)]
        target[: len(chunk)] = chunk
        return len(chunk)


async def serve_request(
    scope: Message,
    receive: Callable[[], Awaitable[Message]],
    send: Callable[[Message], Awaitable[None]],
) -> None:
    """The ASGI application: respond to the HTTP request `scope` with `wsgi.application`."""
    if scope["type"] != "http":
        return
    request_body = _RequestBody(receive)
    environ = _build_environ(scope)
    environ["wsgi.input"] = io.BufferedReader(request_body)
    content_length = int(environ.get("CONTENT_LENGTH", 0))
    is_upload = content_length > settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    try:
        await request_body.fill_buffer(min(content_length, settings.DATA_UPLOAD_MAX_MEMORY_SIZE))
    except ConnectionError:
        headers = [(b"Content-Length", b"0")]
        await send({"type": "http.response.start", "status": 408, "headers": headers})
        await send({"type": "http.response.body"})
        return
    with suppress(ConnectionError), SpooledTemporaryFile(MAX_IN_MEMORY_RESPONSE_BYTES) as body_file:
        executor = _upload_executor if is_upload else _request_executor
        loop = asyncio.get_running_loop()
        await send(await loop.run_in_executor(executor, _run_application, environ, body_file))
        body_file.seek(0)
        while chunk := body_file.read(SEND_CHUNK_BYTES):
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        # Closing a socket that has unread data resets it, and a browser would lose the response.
        await request_body.discard_rest()
        await send({"type": "http.response.body"})


def _build_environ(scope: Message) -> dict[str, Any]:
    """Return the WSGI environment of the request `scope`, without `wsgi.input`."""
    environ = {
        "REQUEST_METHOD": scope["method"],
        "PATH_INFO": scope["path"].encode(errors="replace").decode("latin-1"),
        "QUERY_STRING": scope["query_string"].decode("latin-1"),
        "SERVER_NAME": scope["server"][0],
        "SERVER_PORT": str(scope["server"][1]),
        "REMOTE_ADDR": scope["client"][0] if scope["client"] else "",
        "wsgi.url_scheme": scope["scheme"],
    }
    for header_name, raw_value in scope["headers"]:
        environ_key = header_name.decode("latin-1").upper().replace("-", "_")
        if environ_key not in ("CONTENT_LENGTH", "CONTENT_TYPE"):
            environ_key = f"HTTP_{environ_key}"
        prefix = f"{environ[environ_key]}," if environ_key in environ else ""
        environ[environ_key] = prefix + raw_value.decode("latin-1")
    return environ


def _run_application(environ: dict[str, Any], body_file: IO[bytes]) -> Message:
    """Write the body of the response to `environ` to `body_file`, and return its start message."""
    start_message: Message = {"type": "http.response.start"}
    headers: list[tuple[str, str]] = []

    def start_response(status_line: str, response_headers: list[tuple[str, str]]) -> None:
        start_message["status"] = int(status_line[:3])
        headers.extend(response_headers)

    with closing(wsgi.application(environ, start_response)) as response:  # type: ignore[arg-type]
        body_file.writelines(response)
    if not response.has_header("Content-Length"):
        headers.append(("Content-Length", str(body_file.tell())))
    return start_message | {
        "headers": [(name.encode(), text.strip().encode("latin-1")) for name, text in headers]
    }
