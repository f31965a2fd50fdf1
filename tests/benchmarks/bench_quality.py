"""Flag rates on simulated and real annotators, and quality control latency in a large study."""

import pytest

from analysis.flags import assess
from analysis.readers import read_responses
from annotate.models.items import Item
from annotate.models.studies import Role
from annotate.services.workers import access_lists, moderation
from tests.analysis.careless import flag_simulated_crowds
from tests.support.dashboard import build_url, sign_in_user
from tests.support.large import fill_study
from tests.support.measure import measure_time
from tests.support.quality import EXPECTED_ANSWERS
from tests.support.studies import run_jobs

SIMULATION_OPTIONS = {
    "10 HITs": {},
    "3 HITs": {"hits_per_worker": 3},
    "10 HITs, gold missed by the item": {"correlated_errors": True},
    "10 HITs, no gold": {"with_gold": False},
}


@pytest.mark.parametrize("crowd_name", SIMULATION_OPTIONS)
def test_flag_rates_on_held_out_seeds(record_metric, crowd_name):
    worker_flags = flag_simulated_crowds(range(1_000, 1_100), **SIMULATION_OPTIONS[crowd_name])
    flagged_percentages = (
        100 * worker_flags.groupby(worker_flags["behaviour"] == "honest")["any"].mean()
    )

    target_percentages = (90, 5) if crowd_name == "10 HITs" else (None, None)
    record_metric(
        f"Careless workers flagged, {crowd_name}",
        flagged_percentages[False],
        "%",
        minimum=target_percentages[0],
    )
    record_metric(
        f"Honest workers flagged, {crowd_name}",
        flagged_percentages[True],
        "%",
        maximum=target_percentages[1],
    )


@pytest.mark.parametrize("release_prefix", ["arg", "pred"])
def test_flags_on_the_genericity_release(record_metric, data_directory, release_prefix):
    responses = read_responses(
        [data_directory / "genericity" / f"{release_prefix}_long_data.tsv.gz"]
    )
    assessment = assess(responses.table, responses.scales, {})

    flagged_annotators, compared_count = (
        {flag.annotator for flag in assessment.flags},
        assessment.figures["agreement"].count(),
    )
    metric_unit = f"of {len(assessment.figures)} ({compared_count} have an agreement score)"
    record_metric(
        f"Annotators flagged, genericity release, {release_prefix}",
        len(flagged_annotators),
        metric_unit,
    )


@pytest.mark.django_db
@pytest.mark.parametrize(("item_count", "worker_count"), [(3_700, 500), (37_000, 5_000)])
def test_quality_control_latency_in_a_large_study(record_metric, item_count, worker_count):
    study = fill_study(item_count, item_count * 4, worker_count=worker_count)
    gold_item_ids = list(study.items.values_list("pk", flat=True)[:100])
    Item.objects.filter(pk__in=gold_item_ids).update(purpose="gold", expected=EXPECTED_ANSWERS)
    client, size_description = sign_in_user("ada", study, Role.OWNER), f"{worker_count:,} workers"

    moderation.enqueue_flag_job(study.pk)
    record_metric(
        f"Compute flags, {size_description}, {item_count * 4:,} responses",
        measure_time(run_jobs)[0],
        "s",
    )
    assert moderation.summarize_workers(study)["new_hit_count"] == 0
    worker_ids = "\n".join(f"reader {worker_number}" for worker_number in range(worker_count))
    elapsed_seconds, _ = measure_time(
        lambda: access_lists.add_ids_from_text(study, "block", "link", worker_ids, "ada")
    )
    record_metric(f"Add IDs to a block list, {size_description}", 1000 * elapsed_seconds, "ms")

    page_urls = [
        build_url("workers", study) + f"?sort={sort_field}&page=9"
        for sort_field in moderation.SORT_FIELDS
    ]
    page_urls += [
        build_url("worker", study, 1),
        build_url("control_items", study, "gold"),
        build_url("list", study, "block"),
    ]
    page_urls += [
        build_url("quality", study),
        build_url("select_control_item", study, "gold") + "?q=river",
    ]
    timed_responses = [
        measure_time(lambda page_url=page_url: client.get(page_url)) for page_url in page_urls * 2
    ][len(page_urls) :]
    assert {response.status_code for _, response in timed_responses} == {200}
    slowest_seconds = max(elapsed_seconds for elapsed_seconds, _ in timed_responses)
    record_metric(
        f"Slowest Workers or Quality page, {size_description}",
        1000 * slowest_seconds,
        "ms",
        maximum=300,
    )
