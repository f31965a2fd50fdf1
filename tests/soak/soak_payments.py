"""Payments under fault injection.

10% of marketplace calls fail, half of them after taking effect, and Celery is killed three times.
"""

import pytest

from tests.support.faulty_market import CrashScenario, assert_ledger_matches_charges

HIT_COUNT = 1_000
KILL_POINTS = {
    "mturk": {("CreateHITWithHITType", 400), ("ApproveAssignment", 500), ("SendBonus", 600)},
    "prolific": {("create_study", 1), ("pay_bonuses", 300), ("pay_bonuses", 700)},
}


@pytest.mark.parametrize(("market", "market_label"), [("mturk", "MTurk"), ("prolific", "Prolific")])
def test_nothing_is_published_or_paid_twice(
    transactional_db, request, redis, tmp_path, record_metric, market, market_label
):
    fake_marketplace = request.getfixturevalue(market)
    with CrashScenario(
        fake_marketplace, redis, tmp_path, KILL_POINTS[market], skip_delays=False
    ) as scenario:
        study = scenario.run_workload(market, HIT_COUNT)
    unresolved_count = assert_ledger_matches_charges(study, fake_marketplace, HIT_COUNT)
    assert scenario.kill_count == 3

    call_count = fake_marketplace.calls.total()
    record_metric(
        f"{market_label}: calls that failed, of {call_count:,}",
        call_count - fake_marketplace.faults[None],
        "",
    )
    record_metric(
        f"{market_label}: rewards and bonuses paid, each once", len(fake_marketplace.charges), ""
    )
    record_metric(f"{market_label}: bonuses unpaid and shown as unknown", unresolved_count, "")
    record_metric(
        f"{market_label}: the ledger's total, equal to the marketplace's",
        fake_marketplace.total_cents,
        "cents",
    )
