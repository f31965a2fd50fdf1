"""Backup and restore of a whole site, with the databases' and Django's own tools."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection

from annotate.models.studies import Study
from annotate.services.core.storage import create_temporary_directory
from annotate.services.payments.ledger import mark_unfinished_unknown
from annotate.site import migrate_database
from protocols.errors import InputError

_SQLITE_MAGIC, _POSTGRESQL_MAGIC = b"SQLite format 3", b"PGDMP"
# Migrations create the rows of these tables.
_DUMP_EXCLUSIONS = ("--exclude=contenttypes", "--exclude=auth.permission")


def create_backup(backup_path: Path) -> None:
    """Write a consistent snapshot of the database to `backup_path`, without blocking submissions.

    Raises InputError if `backup_path` exists or its directory does not.
    """
    if backup_path.exists():
        raise InputError("this file exists; a backup never overwrites one", str(backup_path))
    if not backup_path.parent.is_dir():
        raise InputError("there is no such directory", str(backup_path.parent))
    # `backup_path` appears only once complete. It holds workers' tokens, so its mode is 600.
    with create_temporary_directory(backup_path.parent) as temp_directory:
        temporary_path = temp_directory / "backup"
        temporary_path.touch(mode=0o600)
        if connection.vendor == "sqlite":
            with connection.cursor() as cursor:
                cursor.execute("VACUUM INTO %s", [str(temporary_path)])
        else:
            _run_postgresql_client("pg_dump", "--format=custom", f"--file={temporary_path}")
        with temporary_path.open("rb") as backup_file:
            os.fsync(backup_file.fileno())
        temporary_path.rename(backup_path)


def restore_backup(backup_path: Path) -> None:
    """Restore the backup at `backup_path` into an empty site, and migrate it.

    A SQLite backup can also be restored to PostgreSQL. Raises InputError if the site has a study or
    an account, or if `backup_path` is not a complete backup that this database can load.
    """
    if Study.objects.exists() or User.objects.exists():
        raise InputError("this site is in use; restore into a new CROWDSEM_HOME or empty database")
    with backup_path.open("rb") as backup_file:
        file_header = backup_file.read(len(_SQLITE_MAGIC))
    if file_header == _SQLITE_MAGIC:
        _restore_sqlite_backup(backup_path)
    elif not file_header.startswith(_POSTGRESQL_MAGIC):
        raise InputError("this is not a backup of crowdsem", str(backup_path))
    elif connection.vendor == "postgresql":
        _restore_postgresql_backup(backup_path)
    else:
        raise InputError("a backup of PostgreSQL needs a DATABASE_URL", str(backup_path))
    migrate_database()
    mark_unfinished_unknown()  # A payment that is unpaid in the backup may have been sent since.


def _restore_sqlite_backup(path: Path) -> None:
    wal_path = path.with_name(f"{path.name}-wal")
    if wal_path.exists() and wal_path.stat().st_size:
        reason = "this is a live database, whose latest rows are in its write-ahead log"
        raise InputError(f"{reason}; run crowdsem backup on that site first", str(path))
    with create_temporary_directory(settings.HOME) as directory:
        copy_path = Path(shutil.copyfile(path, directory / "crowdsem.sqlite3"))
        with closing(sqlite3.connect(copy_path)) as source_connection:
            _check_integrity(source_connection, path)
            if connection.vendor == "sqlite":
                source_connection.backup(connection.connection)
                return
        # Migrate the copy as a separate site, so that its dump matches this release's models.
        dump_path = str(copy_path.with_name("rows.jsonl"))
        environment = os.environ | {"CROWDSEM_HOME": str(directory), "DATABASE_URL": ""}
        django_command = [sys.executable, "-X", "utf8", "-m", "django"]
        dump_arguments = ["dumpdata", "--format=jsonl", f"--output={dump_path}", *_DUMP_EXCLUSIONS]
        for arguments in (["migrate"], dump_arguments):
            _run_command([*django_command, *arguments, "--skip-checks"], environment)
        call_command("loaddata", dump_path, verbosity=0, skip_checks=True)


def _check_integrity(source_connection: sqlite3.Connection, path: Path) -> None:
    """Raise InputError, naming `path`, unless `source_connection` is an intact site database."""
    try:
        source_connection.execute("SELECT 1 FROM annotate_study")
        (check_result,) = source_connection.execute("PRAGMA quick_check").fetchone()
    except sqlite3.DatabaseError as error:
        check_result = str(error)
    if check_result != "ok":
        raise InputError(f"this is not a complete backup of crowdsem: {check_result}", str(path))


def _restore_postgresql_backup(path: Path) -> None:
    dump_path = str(path.resolve())
    if " annotate_study " not in _run_postgresql_client("pg_restore", "--list", dump_path):
        raise InputError("this is not a backup of crowdsem", str(path))
    # The empty site's schema may be newer than the backup's, so all its tables are dropped.
    table_names = map(connection.ops.quote_name, connection.introspection.django_table_names())
    with connection.cursor() as cursor:
        cursor.execute(f"DROP TABLE django_migrations, {', '.join(table_names)}")
    _run_postgresql_client("pg_restore", "--single-transaction", "--no-owner", "-x", dump_path)


def _run_postgresql_client(program: str, *options: str) -> str:
    """Run `program` with the connection options that Django builds for psql; return its stdout."""
    command, credentials = connection.client.settings_to_cmd_args_env(connection.settings_dict, [])
    *connection_options, database_name = command[1:]
    command = [program, *connection_options, f"--dbname={database_name}", *options]
    return _run_command(command, os.environ | (credentials or {}))


def _run_command(command: list[str], environment: dict[str, str]) -> str:
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if process.returncode:
        raise InputError(f"{command[0]} failed: {process.stderr.strip()[-500:]}")
    return process.stdout
