"""`crowdsem serve`: the site's four processes, and the supervisor that runs them together."""

import logging
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import click
lazy from django.conf import settings
lazy from django.db import connections
lazy from gunicorn.app.base import BaseApplication
lazy from sqlalchemy.exc import DatabaseError

from annotate.site import load_django, lock_site, open_site
from protocols.errors import InputError
lazy from annotate import asgi, broker
lazy from annotate.models.jobs import Queue
lazy from annotate.services.accounts import build_first_account_url
lazy from annotate.services.core.jobs import mark_jobs_unpublished
lazy from annotate.tasks.periodic import run_scheduler

logger = logging.getLogger(__name__)

DEFAULT_PORT, PORT_RANGE = 8000, click.IntRange(0, 65535)
PROCESS_COUNT = max(min(os.cpu_count() or 1, 4), 2)
QUICK_THREAD_COUNT = 8
LISTEN_BACKLOG, MAX_OPEN_FILES = 2048, 10_240
# Gunicorn also waits this long for idle connections when it stops.
GRACEFUL_TIMEOUT_SECONDS = 2
STOP_TIMEOUT_SECONDS = 6


def _get_default_port() -> int:
    """Return the port of `CROWDSEM_URL` if that URL is plain HTTP on loopback, and
    otherwise 8000.
    """
    with suppress(ValueError):  # The settings report an invalid URL.
        url = urlsplit(os.environ.get("CROWDSEM_URL", "").strip())
        if url.scheme == "http" and url.hostname in ("127.0.0.1", "localhost", "::1"):
            return url.port or DEFAULT_PORT
    return DEFAULT_PORT


def run_web_server(socket_descriptor: int) -> None:
    """Run Gunicorn on the listening socket `socket_descriptor` until it is stopped."""
    gunicorn_options = {
        "bind": f"fd://{socket_descriptor}",
        "workers": PROCESS_COUNT,
        "worker_class": "asgi",
        "asgi_lifespan": "off",
        "asgi_loop": "asyncio",
        "post_worker_init": _configure_connections,
        "graceful_timeout": GRACEFUL_TIMEOUT_SECONDS,
        "keepalive": asgi.REQUEST_TIMEOUT_SECONDS,
        "loglevel": "error",
        "control_socket_disable": True,
        "logconfig_dict": settings.LOGGING,
    }
    application = asgi.serve_request  # Loaded before the fork, so that the workers share it.
    # Each connection needs a descriptor, and the usual soft limit is 256 or 1,024.
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = max(soft_limit, min(hard_limit, MAX_OPEN_FILES))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))

    class Server(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            for setting_name, setting_value in gunicorn_options.items():
                self.cfg.set(setting_name, setting_value)

        def load(self) -> Any:
            return application

    connections.close_all()  # A database connection must not be shared across a fork.
    Server().run()


def _configure_connections(worker: Any) -> None:
    """Make the Gunicorn process `worker` accept connections one at a time, each with a header
    timeout.

    asyncio uses one `backlog` as the length of the listen queue and as the number of connections to
    accept at once. By default, one process would therefore accept all connections of a burst.
    """
    create_default_server = worker.loop.create_server

    async def create_server(
        protocol_factory: Callable[[], Any], *, sock: socket.socket, **options: Any
    ) -> Any:
        def create_protocol() -> Any:
            protocol = protocol_factory()
            # Gunicorn's `keepalive` limits the wait for the headers of every request but the first.
            protocol.req_count = 1
            return protocol

        server = await create_default_server(create_protocol, sock=sock, **options | {"backlog": 0})
        sock.listen(LISTEN_BACKLOG)
        return server

    worker.loop.create_server = create_server


def run_long_worker() -> None:
    """Run the Celery worker for imports and analyses, at a lower priority than the web server."""
    os.nice(3)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    _run_celery_worker("long", "prefork", PROCESS_COUNT)


def _run_celery_worker(queue_name: str, pool_type: str, concurrency: int) -> None:
    # Celery warns about root because of pickle, which this app does not accept.
    warnings.filterwarnings("ignore", "You're running the worker with superuser privileges")
    connections.close_all()
    flags = [f"--hostname={queue_name}@%h", f"--queues={queue_name}", f"--pool={pool_type}"]
    flags += [f"--concurrency={concurrency}", "--loglevel=ERROR"]
    flags += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    broker.app.worker_main(["--quiet", "worker", *flags])


# Each component's entry point, which takes the descriptor of the listening socket.
COMPONENTS: dict[str, Callable[[int], None]] = {
    "web": run_web_server,
    # Publishing and payments are I/O-bound, so their worker uses threads.
    "quick": lambda _: _run_celery_worker("quick", "threads", QUICK_THREAD_COUNT),
    "long": lambda _: run_long_worker(),
    "scheduler": lambda _: run_scheduler(),
}


@click.command("serve")
@click.option(
    "--port",
    type=PORT_RANGE,
    default=_get_default_port,
    show_default="8000, or the port of a loopback CROWDSEM_URL",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The IP address to bind.")
@click.option("--only", "component", type=click.Choice(COMPONENTS), help="Run one component.")
@click.option("--supervised", "descriptor", type=int, hidden=True)
def serve_site_command(port: int, host: str, component: str | None, descriptor: int | None) -> None:
    """Migrate the database, then run the web server, the Celery workers and the scheduler."""
    if not component:
        with lock_site("use that one, or set another CROWDSEM_HOME"):
            listener = open_listener(host, port)
            open_site()
            run_site(listener, lambda: _print_urls(listener))
        return
    if descriptor is not None:
        threading.Thread(target=_exit_with_supervisor, daemon=True).start()
        load_django()
    elif component == "web":
        listener = open_listener(host, port)
        open_site()
        _print_urls(listener)
        descriptor = listener.detach()
    else:
        open_site()
    COMPONENTS[component](descriptor or 0)


def open_listener(host: str, port: int) -> socket.socket:
    """Return a socket listening on `host` and `port`, and default `CROWDSEM_URL` to its URL.

    Connections queue in the socket while the web server starts or restarts. Raises InputError if
    the socket cannot be bound.
    """
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=address_family, backlog=LISTEN_BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise InputError(f"cannot listen on {host}, port {port}: {reason}; see --port") from error
    # Connections inherit this, so one whose client vanished in mid-request is closed eventually.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if not os.environ.get("CROWDSEM_URL"):
        os.environ["CROWDSEM_URL"] = _build_url(host, listener.getsockname()[1])
    return listener


def _build_url(host: str, port: int) -> str:
    """Return the URL at which this machine reaches a server that is bound to `host` and `port`."""
    url_host = "127.0.0.1" if host in ("0.0.0.0", "::", "") else host
    return f"http://[{url_host}]:{port}" if ":" in url_host else f"http://{url_host}:{port}"


def run_site(listener: socket.socket, on_start: Callable[[], None]) -> None:
    """Run every component as a child process, restarting any process that exits, until a
    termination signal.

    The web server accepts connections from `listener`. `on_start` is called after the web server is
    spawned.
    """
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: stop_event.set())
    processes: dict[str, subprocess.Popen[bytes]] = {}
    try:
        for component in COMPONENTS:
            processes[component] = _start_component(component, listener)
            if component == "web":
                on_start()
                _reset_file_broker()
        while not stop_event.wait(1):
            for component, process in processes.items():
                if (exit_code := process.poll()) is not None:
                    logger.error("The %s process ended (%s); restarting", component, exit_code)
                    _kill_process_group(process)
                    processes[component] = _start_component(component, listener)
    finally:
        _stop_processes(list(processes.values()))


def _start_component(component: str, listener: socket.socket) -> subprocess.Popen[bytes]:
    descriptor = listener.fileno()
    arguments = ["serve", "--only", component, "--supervised", str(descriptor)]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "annotate", *arguments],
        stdin=subprocess.PIPE,
        pass_fds=[descriptor] if component == "web" else [],
        process_group=0,
    )


def _stop_processes(processes: list[subprocess.Popen[bytes]]) -> None:
    """Terminate `processes`, and kill them after a timeout. Interrupted jobs run again later."""
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))
        _kill_process_group(process)
        process.wait()


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _exit_with_supervisor() -> None:
    """Kill this process group when standard input closes, which happens if the supervisor exits."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def _reset_file_broker() -> None:
    """Create or empty the broker's file, because the broker never deletes messages and concurrent
    workers would race to create the file.

    The file itself is kept, since commands and `--only` processes may have it open. Raises
    InputError if it cannot be written.
    """
    if str(settings.BROKER_FILE) not in settings.BROKER_URL:
        return
    try:
        with broker.app.connection_for_write() as connection:
            for queue_name in Queue.values:
                queue = broker.app.amqp.queues[queue_name](connection.default_channel)
                queue.declare()
                queue.purge()
    except DatabaseError as error:
        raise InputError(f"the broker failed: {error.orig}", str(settings.BROKER_FILE)) from error
    mark_jobs_unpublished()


def _print_urls(listener: socket.socket) -> None:
    """Print the links to the dashboard and the first account, for the server on `listener`."""
    base_url = public_url = settings.PUBLIC_URL
    host, port, *_ = listener.getsockname()
    if not settings.BEHIND_PROXY and (urlsplit(public_url).port or 80) != port:
        url_host = host if host in settings.ALLOWED_HOSTS else urlsplit(public_url).hostname
        base_url = _build_url(str(url_host), port)
        click.echo(
            f"The server listens on port {port}, but workers' links use CROWDSEM_URL, "
            f"{public_url}. Unless that is forwarded to this port, set it to {base_url}.",
            err=True,
        )
    click.echo(f"Dashboard: {base_url}/")
    if first_account_url := build_first_account_url():
        click.echo(f"Make the first account: {first_account_url.replace(public_url, base_url)}")
