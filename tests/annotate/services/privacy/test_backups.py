import sqlite3
from contextlib import closing

import pytest

from annotate.services.privacy.backups import restore_backup
from protocols.errors import InputError


def test_restore_rejects_a_live_database(db, tmp_path):
    database_path = tmp_path / "crowdsem.sqlite3"
    with closing(sqlite3.connect(database_path)) as live_connection:
        live_connection.executescript("CREATE TABLE annotate_study (id); PRAGMA journal_mode=WAL")
        live_connection.executescript("INSERT INTO annotate_study VALUES (1)")

        with pytest.raises(InputError, match="run crowdsem backup"):
            restore_backup(database_path)
