"""File locks, for mutual exclusion of threads and processes. The kernel releases a killed process's
locks.
"""

import fcntl
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def defer_suspension() -> Iterator[None]:
    """Delay SIGTSTP (Ctrl-Z) until the block ends, so that a suspended command holds no lock.

    It has no effect outside the main thread, because only that thread can handle signals.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pending_signals: set[int] = set()
    previous_handler = signal.signal(signal.SIGTSTP, lambda number, _: pending_signals.add(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, previous_handler)
        if pending_signals:
            signal.raise_signal(signal.SIGTSTP)


@contextmanager
def lock_file(path: Path, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on `path`, which is created if it is missing.

    Unless `blocking`, raises BlockingIOError if the file is already locked.
    """
    file_descriptor = _open_lock_file(path)
    try:
        fcntl.flock(file_descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
        yield
    finally:
        os.close(file_descriptor)


def _open_lock_file(path: Path) -> int:
    return os.open(path, os.O_CREAT | os.O_RDWR, 0o600)


class TimedFileLock:
    """An exclusive lock on the file `path` that has a timeout and wakes a waiter without polling.

    `flock` has no timeout, so a helper thread blocks in it. A process has at most one such thread.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread_lock = threading.Lock()
        self._blocked_since: float | None = None

    @contextmanager
    def hold(self, timeout_seconds: float) -> Iterator[None]:
        """Hold the lock. Raises TimeoutError if it is unavailable for `timeout_seconds`.

        The timeout includes the time that earlier callers have waited for the same holder, so
        requests fail immediately while that holder is stalled, and do not occupy threads.
        """
        deadline = (self._blocked_since or time.monotonic()) + timeout_seconds
        if not self._thread_lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise TimeoutError
        try:
            file_descriptor = _open_lock_file(self.path)
        except OSError:
            self._thread_lock.release()
            raise
        acquisition: Future[None] = Future()

        def release_lock(_: object) -> None:
            os.close(file_descriptor)
            self._thread_lock.release()

        try:
            self._start_acquisition(file_descriptor, acquisition)
            acquisition.result(deadline - time.monotonic())
            yield
        finally:
            acquisition.add_done_callback(release_lock)  # After a timeout, the helper calls it.

    def _start_acquisition(self, file_descriptor: int, acquisition: Future[None]) -> None:
        """Lock `file_descriptor` now or in a helper thread, and then resolve `acquisition`."""

        def wait_for_lock() -> None:
            fcntl.flock(file_descriptor, fcntl.LOCK_EX)
            self._blocked_since = None
            acquisition.set_result(None)

        try:
            fcntl.flock(file_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._blocked_since = time.monotonic()
            threading.Thread(target=wait_for_lock, daemon=True).start()
        except OSError as error:
            acquisition.set_exception(error)
        else:
            acquisition.set_result(None)
