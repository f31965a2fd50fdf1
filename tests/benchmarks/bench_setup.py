"""Benchmarks of the dashboard's upload, clone, removal and launch. Jobs run in this process."""

import pytest

from annotate.models.studies import Study
from tests.support.dashboard import build_url, sign_in_user
from tests.support.measure import measure_time
from tests.support.studies import make_study, run_jobs


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("corpus_file_name", ["en_ewt-ud-dev.conllu", "en_ewt-ud-train.conllu.gz"])
def test_study_setup_action_durations(data_directory, record_metric, corpus_file_name):
    client = sign_in_user("ada")
    study = make_study(count=0, owner=client.user)

    def time_post(description, url, **form_data):
        elapsed_seconds, _ = measure_time(lambda: (client.post(url, form_data), run_jobs()))
        record_metric(
            f"Dashboard: {description}, {study.items.count():,} items", elapsed_seconds, "s"
        )

    with (data_directory / "ewt" / corpus_file_name).open("rb") as corpus_file:
        time_post(
            "upload and extract",
            build_url("add_items", study),
            action="upload",
            sources=corpus_file,
        )
    time_post("clone", build_url("clone", study), **{"clone-name": "Copy", "clone-items": "on"})
    cloned_study = Study.objects.get(name="Copy")
    assert cloned_study.items.count() == study.items.count() > 1_000
    time_post("remove", build_url("add_items", cloned_study), action="remove")
    assert not cloned_study.items.exists()
    time_post("quote a launch", build_url("terms", study), action="review", market="link")
    time_post("launch", build_url("terms", study), action="launch", market="link", batch_number=1)
    assert study.batches.get().item_count == study.items.count()
