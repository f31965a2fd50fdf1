"""With this directory on PYTHONPATH, a process can resolve and connect to loopback hosts only."""

import sys

LOOPBACK_HOSTS = {"127.0.0.1", "::1", "localhost", "", None}


def block_remote_hosts(audit_event, event_arguments):
    if audit_event == "socket.getaddrinfo":
        host = event_arguments[0]
    elif audit_event in ("socket.connect", "socket.sendto") and isinstance(
        event_arguments[1], tuple
    ):
        host = event_arguments[1][0]
    else:
        return
    if host not in LOOPBACK_HOSTS:
        raise PermissionError(f"a test tried to reach {host}")


sys.addaudithook(block_remote_hosts)
