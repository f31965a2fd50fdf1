"""Benchmarks of HIT throughput against Turkle, command start-up, launches and backups."""

import shutil
import statistics
import time
from functools import partial

import httpx
import pytest

from tests.support.measure import measure_time
from tests.support.peers import run_tool
from tests.support.site import Site

RUN_SECONDS, ROUND_COUNT = 5, 3
CREATE_STUDY_SCRIPT = """
from annotate.services.core.urls import build_join_url
from annotate.services.workers.enrollment import get_or_create_open_link
from tests.support.large import fill_study
study = fill_study({items}, {responses}, completed_fraction={done}, protocol={protocol!r})
print(build_join_url(get_or_create_open_link(study).token))
"""
COUNT_SUBMISSIONS_SCRIPT = (
    "from annotate.models.batches import Batch; print(Batch.objects.get().counted_submissions)"
)


def create_site(
    home_directory,
    item_count,
    completed_fraction=0,
    protocol="genericity-argument",
    **site_settings,
):
    """Return a site in `home_directory` with `item_count` launched items, and its join URL.

    Each item needs three judgments, so that HITs remain until the end of a run.
    `completed_fraction` of the assignments are already submitted. The study uses the protocol
    named `protocol`, and `site_settings` are passed to `Site`.
    """
    site = Site(home_directory, **site_settings)
    script_parameters = {
        "items": item_count,
        "responses": item_count * 3 * 14,
        "done": completed_fraction,
    }
    return site, site.run_python(
        CREATE_STUDY_SCRIPT.format(**script_parameters, protocol=protocol)
    ).strip()


def run_load_test(data_directory, site, join_url):
    initial_submission_count = int(site.run_python(COUNT_SUBMISSIONS_SCRIPT))
    with site:
        site.serve()
        time.sleep(4)  # The Celery workers are still starting.
        run_metrics = run_tool(
            data_directory, "crowd.py", join_url, "--workers", 16, "--seconds", RUN_SECONDS
        )
    assert (
        int(site.run_python(COUNT_SUBMISSIONS_SCRIPT)) - initial_submission_count
        == run_metrics["cycles"]
    )
    assert not run_metrics["errors"]
    assert not run_metrics["workers_gave_up"]
    return run_metrics


def compute_median(load_test_runs, metric_name="cycles_per_s"):
    return statistics.median(run_metrics[metric_name] for run_metrics in load_test_runs)


def test_hits_per_second(data_directory, tmp_path, pytestconfig, record_metric):
    turkle_command = (
        "turkle_peer.py",
        "--dir",
        pytestconfig.cache.mkdir("turkle"),
        "--seconds",
        RUN_SECONDS,
    )
    large_site = create_site(tmp_path / "large", 370_000, completed_fraction=0.9)
    turkle_runs, crowdsem_runs, large_runs = [], [], []
    # The runs are interleaved, because a machine's speed drifts.
    for round_index in range(ROUND_COUNT):
        turkle_runs += run_tool(data_directory, *turkle_command, "--workers", 16)
        crowdsem_runs.append(
            run_load_test(data_directory, *create_site(tmp_path / f"site{round_index}", 37_000))
        )
        large_runs.append(run_load_test(data_directory, *large_site))

    record_metric("Turkle, 16 workers, 3,700 tasks", compute_median(turkle_runs), "HITs/s")
    record_metric("crowdsem, 16 workers, 3,700 open HITs", compute_median(crowdsem_runs), "HITs/s")
    record_metric(
        "… against Turkle",
        compute_median(crowdsem_runs) / compute_median(turkle_runs),
        "×",
        minimum=6,
    )
    record_metric("… 95th percentile", compute_median(crowdsem_runs, "p95_ms"), "ms", maximum=150)
    throughput_percentage = 100 * compute_median(large_runs) / compute_median(crowdsem_runs)
    record_metric(
        "… with 37,000 HITs, nine tenths done", throughput_percentage, "% of that rate", minimum=80
    )


def test_proto_role_hits_per_second(data_directory, tmp_path, record_metric):
    run_metrics = run_load_test(
        data_directory, *create_site(tmp_path / "site", 37_000, protocol="protoroles-v2")
    )

    record_metric(
        "Proto-role HITs (140 ratings each), 16 workers", run_metrics["cycles_per_s"], "HITs/s"
    )


def test_hits_per_second_on_postgresql(data_directory, tmp_path, postgres, redis, record_metric):
    server_settings = {"DATABASE_URL": postgres.create_database(), "REDIS_URL": redis.url}

    run_metrics = run_load_test(
        data_directory, *create_site(tmp_path / "site", 37_000, **server_settings)
    )

    record_metric("HITs on PostgreSQL, 16 workers", run_metrics["cycles_per_s"], "HITs/s")


def test_startup_time(site, record_metric):
    def load_first_page():
        site.serve()
        assert httpx.get(site.url, follow_redirects=True).is_success

    site.run_python("")
    help_seconds = [measure_time(lambda: site.run("--help"))[0] for _ in range(5)]

    record_metric("`crowdsem --help`", statistics.median(help_seconds), "s", maximum=0.3)
    record_metric("`serve` to its first page", measure_time(load_first_page)[0], "s", maximum=3)


@pytest.mark.parametrize(
    ("item_count", "max_seconds"), [(100, None), (37_000, 10), (370_000, None)]
)
def test_launch_time(site, data_directory, tmp_path, record_metric, item_count, max_seconds):
    """Measure `launch` of `item_count` items, which must take at most `max_seconds` if given.

    The treebank has no sentence ids, so each copy of a file yields distinct item ids.
    """
    dev_path, train_path = (
        data_directory / "ewt" / "en-ud-dev.conllu",
        data_directory / "ewt" / "en-ud-train.conllu.gz",
    )
    corpus_paths = [dev_path] * (3 if item_count >= 37_000 else 1) + [train_path] * (
        item_count // 37_000 * 12 // 10
    )
    copied_paths = [
        shutil.copy(corpus_path, tmp_path / f"{copy_index}-{corpus_path.name}")
        for copy_index, corpus_path in enumerate(corpus_paths)
    ]
    launch_options = (
        "--protocol",
        "genericity-argument",
        "--name",
        "Timed",
        "--sample",
        item_count,
    )

    launch_seconds, _ = measure_time(lambda: site.run("launch", *copied_paths, *launch_options))

    assert (
        int(site.run_python(COUNT_SUBMISSIONS_SCRIPT.replace("counted_submissions", "item_count")))
        == item_count
    )
    record_metric(
        f"`launch` of {item_count:,} items from CoNLL-U, on a new site",
        launch_seconds,
        "s",
        maximum=max_seconds,
    )


@pytest.mark.parametrize("item_count", [370, 37_000])
def test_backup_and_restore_duration(site, postgres, tmp_path, record_metric, item_count):
    fill_script = (
        f"from tests.support.large import fill_study\nfill_study({item_count}, {item_count * 4})"
    )
    site.run_python(fill_script)
    backup_path, size_description = tmp_path / "backup", f"{item_count * 4:,} responses"
    sites_by_database = {
        "SQLite": Site(tmp_path / "restored"),
        "PostgreSQL": Site(tmp_path / "moved", DATABASE_URL=postgres.create_database()),
    }

    record_metric(
        f"`backup` of SQLite, {size_description}",
        measure_time(lambda: site.run("backup", backup_path))[0],
        "s",
    )
    for database_name, empty_site in sites_by_database.items():
        record_metric(
            f"… `restore` to {database_name}",
            measure_time(partial(empty_site.run, "restore", backup_path))[0],
            "s",
        )
