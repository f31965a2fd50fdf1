"""Latency of every dashboard page and API read, on a large study with stored results."""

import time
from statistics import median

import pytest

from annotate.services import accounts, items
from annotate.services.payments import bonuses, payouts
from annotate.services.results.pipeline import run_analysis_inline
from annotate.services.workers import enrollment, moderation
from tests.support.dashboard import sign_in_user
from tests.support.large import fill_study
from tests.support.quality import create_background_question, create_control_items
from tests.support.routes import build_route_values, list_routes
from tests.support.studies import build_items, run_jobs

REPORTED_PAGE_COUNT, REPETITION_COUNT = 5, 3
MARKETPLACE_ROUTES = {"dashboard:refill", "dashboard:upload_export"}


def create_analyzed_study(scale_factor, owner):
    study = fill_study(
        37_000 * scale_factor,
        150_000 * scale_factor,
        owner=owner,
        completed_fraction=0.99,
        reward=50,
    )
    items.add_items(study, build_items(1_000 * scale_factor, first=10**7))
    create_control_items(study, "gold", 20)
    create_background_question(study)
    enrollment.invite_workers(
        study, [f"Person {worker_index}" for worker_index in range(100)], "tester"
    )
    bonus_recipients = list(study.workers.all()[:100])
    bonuses.grant_bonus(
        study, bonus_recipients, 25, "Thanks", "tester", request_key="k", confirmed_total=2500
    )
    payouts.create_payout_batch(study, "tester")
    run_analysis_inline(study)
    moderation.enqueue_flag_job(study.pk)
    run_jobs()
    return study


def iterate_routes(study):
    route_values = build_route_values(study)
    for route in list_routes():
        if "key" in route.parameters and route.name not in MARKETPLACE_ROUTES:
            yield route.name, route.build_path(route_values)
    for route in list_routes():
        if route.name.startswith(("dashboard", "api")) and not route.parameters:
            yield route.name, route.build_path({})
    for relative_url in (
        "items/?split=none",
        "responses/?worker=w0009",
        "responses/?status=surplus",
    ):
        yield f"api:{relative_url}", f"/api/studies/{study.key}/{relative_url}"


def measure_latency(client, path):
    """Return the median time to first byte, in milliseconds, of GET `path` through `client`.

    Return None if the status code is not 200.
    """
    latencies_ms = []
    for _ in range(REPETITION_COUNT):
        start_time = time.perf_counter()
        response = client.get(path)
        latencies_ms.append(1000 * (time.perf_counter() - start_time))
        assert response.status_code < 500, path
        if response.status_code != 200:
            return None
    return median(latencies_ms)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("scale_factor", "max_milliseconds"), [(1, 300), (10, 1000)], ids=["usual", "tenfold"]
)
def test_page_and_api_latency(record_metric, scale_factor, max_milliseconds):
    client = sign_in_user("ada")
    client.defaults["HTTP_AUTHORIZATION"] = (
        f"Bearer {accounts.create_api_token(client.user, 'Bench')}"
    )
    study = create_analyzed_study(scale_factor, client.user)

    route_latencies = [
        (measure_latency(client, path), route_name) for route_name, path in iterate_routes(study)
    ]

    size_description = f"{37_000 * scale_factor:,} items"
    for route_description, url_namespace in (
        ("dashboard pages", "dashboard:"),
        ("API reads", "api:"),
    ):
        latencies_ms = sorted(
            (latency_ms, route_name)
            for latency_ms, route_name in route_latencies
            if latency_ms and route_name.startswith(url_namespace)
        )
        assert len(latencies_ms) > 20
        median_latency = median(latency_ms for latency_ms, _ in latencies_ms)
        record_metric(
            f"Median of {len(latencies_ms)} {route_description}, {size_description}",
            median_latency,
            "ms",
            maximum=max_milliseconds,
        )
        for latency, route_name in latencies_ms[: -REPORTED_PAGE_COUNT - 1 : -1]:
            record_metric(
                f"{route_name}, {size_description}", latency, "ms", maximum=max_milliseconds
            )
