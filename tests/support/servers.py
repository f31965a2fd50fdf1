"""Real PostgreSQL and Redis servers on loopback, each with its own temporary data."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
lazy import redis


def find_free_port():
    """Return a loopback TCP port that is not in use."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout=120, description="the condition"):
    """Poll `condition` until it returns a truthy value, and return that value.

    Raises AssertionError, naming `description`, after `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    while not (condition_value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {description}"
        time.sleep(0.1)
    return condition_value


def find_executable(executable_name):
    """Return the path of `executable_name`, or skip the test if the executable is not installed."""
    # Debian installs the PostgreSQL executables outside PATH.
    search_directories = [
        os.environ["PATH"],
        *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"))),
    ]
    return shutil.which(executable_name, path=os.pathsep.join(search_directories)) or pytest.skip(
        f"{executable_name} is not installed"
    )


class Postgres:
    """A PostgreSQL server, as a context manager. Its data directory is created in `parent`."""

    def __init__(self, parent=None, options=()):
        self.initdb, self.postgres = find_executable("initdb"), find_executable("postgres")
        self.port, self.options = find_free_port(), options
        self.data_directory = Path(tempfile.mkdtemp(prefix="crowdsem-postgres-", dir=parent))
        # PostgreSQL does not run as root.
        self.user_options = {"user": "postgres"} if os.geteuid() == 0 else {}
        if self.user_options:
            shutil.chown(self.data_directory, "postgres")

    def __enter__(self):
        initdb_options = [
            "-D",
            self.data_directory,
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        command = [self.initdb, *initdb_options, "--locale=C"]
        subprocess.run(command, check=True, capture_output=True, cwd="/", **self.user_options)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.data_directory)

    def start(self):
        address_options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        command = [self.postgres, "-D", self.data_directory, *address_options, *self.options]
        self.process = subprocess.Popen(
            command, stderr=subprocess.DEVNULL, cwd="/", **self.user_options
        )
        ready_command = [find_executable("pg_isready"), "-q", *address_options[:4]]
        wait_until(lambda: subprocess.run(ready_command).returncode == 0, description="PostgreSQL")

    def stop(self):
        """Stop the server without a checkpoint, which simulates a crash."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def create_database(self):
        """Create an empty database, and return its URL."""
        database_name = f"site_{os.urandom(4).hex()}"
        address_options = ["-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres"]
        subprocess.run([find_executable("createdb"), *address_options, database_name], check=True)
        return f"postgres://postgres@127.0.0.1:{self.port}/{database_name}"


class Redis:
    """A Redis server without persistence, as a context manager."""

    def __enter__(self):
        port = find_free_port()
        command = [
            find_executable("redis-server"),
            "--bind",
            "127.0.0.1",
            "--port",
            str(port),
            "--save",
            "",
        ]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        self.url = f"redis://127.0.0.1:{port}/0"
        self.client = redis.Redis.from_url(self.url)
        wait_until(lambda: is_listening(port), description="Redis")
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


def is_listening(port):
    """Return whether a server accepts connections on the loopback `port`."""
    with socket.socket() as client_socket:
        return client_socket.connect_ex(("127.0.0.1", port)) == 0


def list_child_processes(process=None):
    """Return the command lines of the children of `process`, or of all processes, by PID."""
    ps_output = subprocess.check_output(["ps", "-Aww", "-o", "pid=,ppid=,state=,args="], text=True)
    process_rows = (line.split(maxsplit=3) for line in ps_output.splitlines())
    return {
        int(pid): command
        for pid, parent_pid, process_state, command in process_rows
        if process_state[0] != "Z" and (process is None or int(parent_pid) == process.pid)
    }
