"""The site's storage: its health check, temporary directories, and database compaction after an
erasure.
"""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from django.conf import settings
from django.db import InterfaceError, OperationalError, connection

from annotate.locks import lock_file
from annotate.services.core.database import LockTimeoutError, execute_sql, lock_sqlite_writes
from protocols.files import MEGABYTE

HEALTH_LOCK_TIMEOUT_SECONDS = 3
CHECKPOINT_TIMEOUT_MILLISECONDS = 200
_TEMPORARY_PREFIX = "crowdsem-temporary-"
# Files in the home directory that record the pending step of a compaction across restarts.
_VACUUM_MARKER, _CHECKPOINT_MARKER = "vacuum-pending", "checkpoint-pending"


def check_storage() -> None:
    """Raise an error that `describe_storage_error` recognizes if a submission could not be
    stored.
    """
    if connection.vendor == "sqlite":
        with TemporaryFile(dir=settings.HOME) as probe_file:
            probe_file.write(bytes(MEGABYTE))
        with lock_sqlite_writes(HEALTH_LOCK_TIMEOUT_SECONDS):
            pass
    execute_sql("SELECT 1 FROM annotate_study LIMIT 1")


def describe_storage_error(error: BaseException | None) -> str:
    """Return the cause of `error` without paths or hosts, or "" if it is not a storage error."""
    if isinstance(error, OSError):
        return "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
    if isinstance(error, LockTimeoutError):
        return "another process holds the database's write lock"
    if not isinstance(error, OperationalError | InterfaceError):
        return ""
    is_disk_full = "disk is full" in str(error) or os.strerror(errno.ENOSPC) in str(error)
    return "the disk is full" if is_disk_full else "the database does not answer"


@contextmanager
def create_temporary_directory(parent_directory: Path | None = None) -> Iterator[Path]:
    """Yield a private directory in `parent_directory`, or in the system's temporary directory, and
    then delete it.

    A locked file in the home directory records its path, so that `delete_abandoned_directories`
    can delete it if this process is killed.
    """
    delete_abandoned_directories()
    record_path = settings.HOME / f"{secrets.token_hex(8)}.temporary"
    with ExitStack() as exit_stack:
        with suppress(OSError):  # A backup to another disk must succeed when this disk is full.
            exit_stack.enter_context(lock_file(record_path))
            exit_stack.callback(record_path.unlink)
        directory = TemporaryDirectory(prefix=_TEMPORARY_PREFIX, dir=parent_directory)
        directory_path = Path(exit_stack.enter_context(directory)).absolute()
        with suppress(OSError):
            record_path.write_bytes(bytes(directory_path))
        yield directory_path


def delete_abandoned_directories() -> None:
    """Delete the directories of `create_temporary_directory` whose process was killed."""
    for record_path in settings.HOME.glob("*.temporary"):
        with suppress(BlockingIOError, FileNotFoundError):
            # The record is read first, because its process writes it only after locking it.
            directory_path = Path(os.fsdecode(record_path.read_bytes()))
            if directory_path.name.startswith(_TEMPORARY_PREFIX):
                with lock_file(record_path, blocking=False):
                    shutil.rmtree(directory_path, ignore_errors=True)
                    record_path.unlink()


def request_compaction() -> None:
    """Make `compact_database` rewrite SQLite's files. The caller holds the lock under which rows
    were deleted.
    """
    if connection.vendor == "sqlite":
        (settings.HOME / _VACUUM_MARKER).touch(mode=0o600)


def compact_database() -> None:
    """If requested, remove deleted rows' bytes from the database file and its write-ahead log.

    A periodic task. Raises OSError if the disk has insufficient space for two copies of the
    database.
    """
    vacuum_marker = settings.HOME / _VACUUM_MARKER
    checkpoint_marker = settings.HOME / _CHECKPOINT_MARKER
    if vacuum_marker.exists():
        database_bytes = Path(connection.settings_dict["NAME"]).stat().st_size
        if shutil.disk_usage(settings.HOME).free < 2 * database_bytes:
            raise OSError(errno.ENOSPC, f"VACUUM needs {2 * database_bytes:,} free bytes")
        with lock_sqlite_writes():
            if vacuum_marker.exists():  # Another process may have compacted it during the wait.
                execute_sql("VACUUM")
                vacuum_marker.replace(checkpoint_marker)
    if checkpoint_marker.exists():
        with lock_sqlite_writes():
            # Writers wait while a checkpoint waits for a reader, so the next run retries instead.
            execute_sql(f"PRAGMA busy_timeout = {CHECKPOINT_TIMEOUT_MILLISECONDS}")
            try:
                [(is_busy, _, _)] = execute_sql("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                execute_sql(f"PRAGMA busy_timeout = {settings.LOCK_TIMEOUT_SECONDS * 1000}")
            if not is_busy:
                checkpoint_marker.unlink(missing_ok=True)
