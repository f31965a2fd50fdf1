"""A TCP proxy on loopback that simulates network failures."""

import select
import socket
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread


class FaultyProxy(ThreadingTCPServer):
    """Forwards connections to the loopback port `upstream_port`.

    While `dropped_direction` is "request" or "response", data in that direction closes its
    connection instead.
    """

    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _ForwardingHandler)
        self.upstream_port, self.dropped_direction = upstream_port, None
        self.url = f"http://127.0.0.1:{self.server_address[1]}"


class _ForwardingHandler(BaseRequestHandler):
    def handle(self):
        upstream_address = "127.0.0.1", self.server.upstream_port
        with socket.create_connection(upstream_address) as upstream, suppress(ConnectionError):
            routes = {self.request: ("request", upstream), upstream: ("response", self.request)}
            while True:
                source_socket = select.select(list(routes), [], [])[0][0]
                direction, target_socket = routes[source_socket]
                chunk = source_socket.recv(65_536)
                if not chunk or direction == self.server.dropped_direction:
                    return
                target_socket.sendall(chunk)


@contextmanager
def run_proxy(upstream_port):
    """Yield a running FaultyProxy for `upstream_port`."""
    with FaultyProxy(upstream_port) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
