"""Benchmarks of a marketplace launch, the import of MTurk results, and the payment pages."""

import pytest
from django.core.files.base import ContentFile
from django.utils import timezone

from annotate.models.payments import Payment
from annotate.models.postings import Submission
from annotate.models.workers import Worker
from annotate.services.batches import lifecycle, past_results
from annotate.services.batches.requests import LaunchRequest, Terms
from tests.support.measure import measure_time
from tests.support.studies import make_study, run_jobs

pytestmark = pytest.mark.django_db
PAYMENT_PAGE_PATHS = ("payments/", "payments/review/", "payments/ledger/", "recruiting/")


@pytest.mark.parametrize(("item_count", "max_seconds"), [(37_000, 0.3), (370_000, 1)])
def test_mturk_launch_duration_and_payment_page_latency(
    mturk, admin_client, record_metric, item_count, max_seconds
):
    mturk.funds *= 10
    study = make_study(count=item_count, budget=mturk.funds)
    launch_request = LaunchRequest(redundancy=1, terms=Terms(market="mturk", reward=50))
    launch_seconds, batch = measure_time(
        lambda: lifecycle.launch_batch(study, launch_request, "tester")
    )
    record_metric(
        f"Planning and launching {item_count:,} items on MTurk, before publication",
        launch_seconds,
        "s",
    )

    workers = Worker.objects.bulk_create(
        Worker(study=study, number=worker_number, market="mturk", external_id=f"A{worker_number}")
        for worker_number in range(1, 501)
    )
    submission_fields = {"external_id": "X", "status": "submitted", "polled_at": timezone.now()}
    submissions = Submission.objects.bulk_create(
        Submission(posting_id=pk, worker=workers[pk % 500], **submission_fields)
        for pk in batch.postings.values_list("pk", flat=True)
    )
    Payment.objects.bulk_create(
        Payment(
            study=study,
            worker=submission.worker,
            submission=submission,
            kind="reward",
            cents=50,
            fee=10,
        )
        for submission in submissions
    )

    def load_page(path):
        assert admin_client.get(f"/studies/{study.key}/{path}").status_code == 200

    slowest_seconds = max(
        min(measure_time(lambda page_path=page_path: load_page(page_path))[0] for _ in range(3))
        for page_path in PAYMENT_PAGE_PATHS
    )
    record_metric(
        f"Slowest payments page, {len(submissions):,} submissions",
        slowest_seconds,
        "s",
        maximum=max_seconds,
    )


@pytest.mark.parametrize("assignment_count", [100, 5_000])
def test_importing_batch_results(record_metric, assignment_count):
    study = make_study(count=0)
    property_names = list(study.protocol.properties)
    mapping_toml = 'item = "Input.id{n}"\ntext = "Input.text{n}"\n[properties]\n'
    mapping_toml += "\n".join(
        f'{property_name} = {{response = "Answer.{property_name}{{n}}", '
        'confidence = "Answer.sure{n}"}'
        for property_name in property_names
    )
    column_prefixes = [
        "Input.id",
        "Input.text",
        "Answer.sure",
        *(f"Answer.{property_name}" for property_name in property_names),
    ]
    csv_rows = [
        [
            "HITId",
            "WorkerId",
            *(f"{prefix}{item_index}" for item_index in range(10) for prefix in column_prefixes),
        ]
    ]
    for row_index in range(assignment_count):
        hit_index = row_index // 2
        cells_by_item = [
            [f"i{hit_index}-{item_index}", "The [dog] ran.", "4", *["true"] * len(property_names)]
            for item_index in range(10)
        ]
        csv_rows.append(
            [
                f"H{hit_index}",
                f"A{row_index % 300}",
                *(cell for item_cells in cells_by_item for cell in item_cells),
            ]
        )
    results_file = ContentFile("\n".join(map(",".join, csv_rows)).encode(), name="batch.csv")
    job = past_results.enqueue_results_import(study, [results_file], mapping_toml, "tester")

    import_seconds, _ = measure_time(lambda: run_jobs(max_runs=1))
    job.refresh_from_db()
    assert job.state == "done", job.message
    record_metric(
        f"Importing MTurk results, {assignment_count * 10 * len(property_names):,} responses",
        import_seconds,
        "s",
    )
