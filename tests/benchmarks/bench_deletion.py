"""Benchmarks of the duration of a study's deletion, and of its longest hold of the write lock."""

from contextlib import contextmanager
from time import perf_counter

import pytest

from annotate.models.studies import Study
from annotate.services.core.database import lock_study
from annotate.services.privacy import deletion
from tests.support.large import fill_study
from tests.support.measure import measure_time


@pytest.mark.parametrize("item_count", [3_700, 37_000])
def test_deleting_a_study(transactional_db, monkeypatch, record_metric, item_count):
    study, lock_seconds = fill_study(item_count, item_count * 4), []
    study.batches.update(state="closed", reward=0)

    @contextmanager
    def lock_and_measure(study_id):
        start_time = perf_counter()
        with lock_study(study_id):
            yield
        lock_seconds.append(perf_counter() - start_time)

    monkeypatch.setattr(deletion, "lock_study", lock_and_measure)
    deletion.delete_study(study, study.name, "tester")
    purge_seconds, _ = measure_time(lambda: deletion.purge_study(study))

    assert not Study.objects.exists()
    record_metric(f"Purging {item_count:,} items", purge_seconds, "s", maximum=60)
    record_metric(f"Longest lock, {item_count:,} items", max(lock_seconds), "s", maximum=0.5)
