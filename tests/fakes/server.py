"""The base of the fake marketplaces: a loopback HTTP server with fault injection."""

import json
import random
import threading
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

BEFORE_EFFECT = ("throttle", "error", "drop")
AFTER_EFFECT = ("error after", "drop after")


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes


@dataclass
class Reply:
    body: object
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)


class ReplyError(Exception):
    """An exception that aborts an operation with the HTTP `response`."""

    def __init__(self, response):
        self.response = response


@dataclass
class Charge:
    """A payment that the marketplace made. `kind` is "reward" or "bonus"."""

    kind: str
    submission: str
    worker: str
    cents: int
    fee: int
    reason: str = field(default="", compare=False)


def build_page(title, body):
    html = f'<!doctype html><html lang="en"><title>{title}</title><h1>{title}</h1>{body}</html>'
    return Reply(html, content_type="text/html; charset=utf-8")


class FakeMarketplace:
    """A context manager that serves at `url`.

    Subclasses define `get_operation`, `perform_operation`, `build_throttle_response`,
    `build_server_error_response` and `serve_worker_page`.
    """

    def __init__(self):
        self.lock = threading.RLock()
        self.charges = []
        self.funds = 10_000_000
        self.calls = Counter()
        self.faults = Counter()
        # Messages that violate the API's schema. A fixture fails the test if there are any.
        self.violations = []
        # Called with the operation's name once it has taken effect, before the response is sent.
        self.after_effect = lambda operation: None
        self._fault_queues = defaultdict(deque)
        self._fault_rate, self._random = 0, random.Random(0)

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.marketplace = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        # A different host name makes it cross-site in a browser, like a real marketplace.
        self.site = f"http://localhost:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self._server.shutdown()
        self._server.server_close()

    def inject_faults(self, operation, *faults):
        """Queue `faults`, one for each of the next calls of `operation`."""
        assert set(faults) <= {*BEFORE_EFFECT, *AFTER_EFFECT}
        self._fault_queues[operation].extend(faults)

    def inject_random_faults(self, fault_rate, seed=0):
        """Fail each call with probability `fault_rate`, using a generator seeded with `seed`.

        Half of the faults occur after the call's side effect.
        """
        self._fault_rate, self._random = fault_rate, random.Random(seed)

    def record_charge(self, charge):
        """Record `charge` and return True, or return False if `funds` is insufficient."""
        if charge.cents + charge.fee > self.funds:
            return False
        self.funds -= charge.cents + charge.fee
        self.charges.append(charge)
        return True

    def list_charges(self, kind):
        return [charge for charge in self.charges if charge.kind == kind]

    @property
    def total_cents(self):
        return sum(charge.cents + charge.fee for charge in self.charges)

    def handle_request(self, request):
        """Return the response to `request`, or None to close the connection without a response."""
        with self.lock:
            operation = self.get_operation(request)
            if operation is None:
                return self.serve_worker_page(request) or Reply("Not found", 404, "text/plain")
            self.calls[operation] += 1
            fault = self._choose_fault(operation)
            self.faults[fault] += 1
            if fault not in BEFORE_EFFECT:
                try:
                    response = self.perform_operation(operation, request)
                except ReplyError as error:
                    response = error.response
                self.after_effect(operation)
        if fault is None:
            return response
        if fault.startswith("drop"):
            return None
        return (
            self.build_throttle_response()
            if fault == "throttle"
            else self.build_server_error_response()
        )

    def _choose_fault(self, operation):
        if self._fault_queues[operation]:
            return self._fault_queues[operation].popleft()
        if self._random.random() < self._fault_rate:
            return self._random.choice(self._random.choice([BEFORE_EFFECT, AFTER_EFFECT]))
        return None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve_request(self):
        url = urlsplit(self.path)
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(url.query))
        response = self.server.marketplace.handle_request(
            Request(self.command, url.path, query, self.headers, request_body)
        )
        if response is None:
            self.close_connection = True
            return
        response_bytes = (
            json.dumps(response.body) if "json" in response.content_type else response.body
        ).encode()
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response_bytes)))
        for header_name, header_value in response.headers.items():
            self.send_header(header_name, header_value)
        self.end_headers()
        self.wfile.write(response_bytes)

    do_GET = do_POST = do_PATCH = serve_request  # noqa: N815

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # Tests kill clients in the middle of a call.
            self.close_connection = True

    def log_message(self, *message):
        pass
