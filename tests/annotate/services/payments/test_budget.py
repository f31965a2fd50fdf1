"""Tests that the amount owed for link batches never exceeds the budget, and that a form submitted
before its deadline is always paid.
"""

import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta

import pytest
from django.utils import timezone

from annotate.models.assignments import Assignment
from annotate.services.assignments import claims
from annotate.services.assignments.submissions import close_batch
from annotate.services.batches import lifecycle, quotes
from annotate.services.batches.shortfall import compute_shortfall
from annotate.services.core.urls import build_session_url
from annotate.services.payments import budget, payouts
from annotate.services.workers import access_lists, moderation
from annotate.tasks.periodic import PERIODIC_TASKS
from protocols.errors import InputError
from tests.support.markets import BrowserTab, launch_market_batch, list_posting_ids
from tests.support.results import ONE_QUESTION_PROTOCOL
from tests.support.studies import make_study, start_worker_session

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("without_analysis")]
REWARD, CLAIM_MINUTES, GRACE_MINUTES = 100, 60, 15


@pytest.fixture
def advance_clock(monkeypatch):
    """Return a function that adds minutes to `timezone.now`, and runs the periodic claim tasks."""
    current_time = timezone.now().replace(hour=12, minute=0)
    monkeypatch.setattr(timezone, "now", lambda: current_time)

    def add_minutes(minute_count):
        nonlocal current_time
        current_time += timedelta(minutes=minute_count)
        for task in PERIODIC_TASKS:
            if task.__name__.endswith(("_claims", "_assignments")):
                task()

    return add_minutes


@pytest.fixture
def study():
    return make_study(ONE_QUESTION_PROTOCOL, count=20, budget=3 * REWARD)


def launch_paid_batch(study, hit_count=3, redundancy=1):
    terms = {"reward": REWARD, "open_link": True, "claim_minutes": CLAIM_MINUTES}
    return launch_market_batch(
        "link", study, redundancy=redundancy, publish=False, sample=hit_count, **terms
    )


def open_worker_tab(study):
    return BrowserTab(build_session_url(start_worker_session(study).token))


def submit_hit(tab):
    """Submit the form of `tab` and stop. Return whether the site accepted it."""
    tab.submit_form(tab.form.build_post_data() | {"then": "stop"})
    return tab.response.status_code == 200


def sum_debts(study):
    return sum(debt.owed_cents for debt in payouts.list_debts(study))


def test_the_claims_of_a_closed_batch_stay_reserved_until_their_deadline(study, advance_clock):
    batch = launch_paid_batch(study)
    tabs = [open_worker_tab(study) for _ in range(3)]
    close_batch(batch, "tester")

    with pytest.raises(InputError, match=r"\$0\.00 is left"):
        launch_paid_batch(study)
    assert submit_hit(tabs[0])
    advance_clock(CLAIM_MINUTES + GRACE_MINUTES + 1)
    launch_paid_batch(study, hit_count=2)

    assert not submit_hit(tabs[1])
    assert "were not saved" in tabs[1].text
    assert budget.compute_spending(study) == budget.Spending(0, REWARD, 2 * REWARD, 3 * REWARD)


def test_an_expired_claim_keeps_its_slot_if_the_budget_cannot_pay_twice(study, advance_clock):
    launch_paid_batch(study)
    late_tabs = [open_worker_tab(study) for _ in range(3)]
    assert "13:15 UTC" in late_tabs[0].text
    advance_clock(CLAIM_MINUTES + 1)

    assert not open_worker_tab(study).form.radios
    assert submit_hit(late_tabs[0])
    advance_clock(GRACE_MINUTES)
    open_worker_tab(study).complete_hits()

    assert [submit_hit(tab) for tab in late_tabs[1:]] == [False, False]
    assert (sum_debts(study), study.batches.get().counted_submissions) == (3 * REWARD, 3)


@pytest.mark.parametrize("budget_cents", [None, 2 * REWARD])
@pytest.mark.parametrize("delay_minutes", [1, 10 * GRACE_MINUTES])
def test_late_work_is_paid_if_the_budget_allows(study, advance_clock, budget_cents, delay_minutes):
    budget.set_budget(study, budget_cents, "tester")
    launch_paid_batch(study, hit_count=1)
    late_tab = open_worker_tab(study)
    advance_clock(CLAIM_MINUTES + delay_minutes)
    open_worker_tab(study).complete_hits()

    assert submit_hit(late_tab)
    assert sum_debts(study) == 2 * REWARD


def test_an_abandoned_claim_reserves_nothing(study):
    launch_paid_batch(study)
    open_worker_tab(study).submit_form({"then": "give-up", "confirmed": "yes"})

    open_worker_tab(study).complete_hits()

    assert study.batches.get().counted_submissions == 3


def test_reopening_does_not_reserve_claims_or_surplus_work_twice(study):
    batch = launch_paid_batch(study)
    tabs = [open_worker_tab(study) for _ in range(2)]
    close_batch(batch, "tester")
    submit_hit(tabs[0])

    lifecycle.resume_batch(batch, "tester")

    assert budget.compute_spending(study) == budget.Spending(0, REWARD, 2 * REWARD, 3 * REWARD)


def test_the_quote_of_an_extension_checks_the_budget(study):
    with pytest.raises(InputError, match=r"costs \$2\.00, but \$1\.00 is left"):
        quotes.quote_extension(launch_paid_batch(study, hit_count=2), 1)


def test_the_quote_of_an_extension_includes_the_slots_that_it_reopens(study):
    batch = launch_paid_batch(study, hit_count=1, redundancy=2)
    close_batch(batch, "tester")

    total_cents = quotes.quote_extension(batch, 1).total
    lifecycle.extend_batch(batch, 1, "tester", confirmed_total=total_cents)

    assert total_cents == budget.compute_spending(study).reserved == 3 * REWARD


def apply_researcher_event(event, study, rng):
    """Apply `event`, if it is a researcher's action, to a random batch or worker of `study`, drawn
    with `rng`.
    """
    batch, worker = rng.choice(study.batches.all()), rng.choice([*study.workers.all(), None])
    if event == "launch":
        launch_paid_batch(study, rng.randint(1, 2), rng.randint(1, 2))
    elif event == "close":
        close_batch(batch, "tester")
    elif event == "reopen":
        lifecycle.resume_batch(batch, "tester")
    elif event == "extend":
        total_cents = quotes.quote_extension(batch, 1).total
        lifecycle.extend_batch(batch, 1, "tester", confirmed_total=total_cents)
    elif event == "block" and worker:
        access_lists.block_worker(worker, "tester")
    elif event == "exclude" and worker:
        moderation.exclude_worker(worker, "Careless", "tester")


@pytest.mark.parametrize("seed", range(4))
def test_a_random_sequence_of_events_never_owes_more_than_the_budget(advance_clock, seed):
    rng, budget_cents = random.Random(seed), (5 + seed) * REWARD
    study = make_study(ONE_QUESTION_PROTOCOL, count=60, budget=budget_cents)
    launch_paid_batch(study, 2, 2)
    open_tabs, accepted_count = [], 0
    event_weights = Counter(claim=8, submit=4, wait=4, launch=4, close=2, reopen=1, extend=1)
    event_weights.update(block=1, exclude=1)
    for event in rng.choices(list(event_weights.elements()), k=70):
        if event == "claim" and (tab := open_worker_tab(study)).form.radios:
            open_tabs.append(
                (tab, timezone.now() + timedelta(minutes=CLAIM_MINUTES + GRACE_MINUTES))
            )
        elif event == "submit" and open_tabs:
            tab, deadline = open_tabs.pop(rng.randrange(len(open_tabs)))
            is_accepted = submit_hit(tab)
            assert is_accepted or timezone.now() >= deadline
            accepted_count += is_accepted
        elif event == "wait":
            advance_clock(rng.choice([1, 10, CLAIM_MINUTES + 1]))
        with suppress(InputError):
            apply_researcher_event(event, study, rng)
        payable_count = sum(deadline > timezone.now() for _, deadline in open_tabs)
        assert (accepted_count + payable_count) * REWARD <= budget_cents
        assert budget.compute_spending(study).left >= 0
    assert 0 < sum_debts(study) == accepted_count * REWARD


def test_an_excluded_worker_gets_no_work_until_included(study):
    budget.set_budget(study, None, "tester")
    launch_paid_batch(study)
    session = start_worker_session(study)
    tab, worker = BrowserTab(build_session_url(session.token)), study.workers.get()

    moderation.exclude_worker(worker, "Careless", "tester")

    assert not tab.complete_hits().form.radios
    assert (Assignment.objects.get().status, sum_debts(study)) == ("surplus", REWARD)
    moderation.include_worker(worker, "tester")
    assert claims.claim_assignment(session)


def test_an_excluded_marketplace_worker_gets_no_work_from_another_address(mturk):
    batch = launch_market_batch("mturk")
    first_hit_id, second_hit_id = list_posting_ids(batch)

    def open_hit(hit_id, ip_address):
        task_url = mturk.build_task_url(hit_id, mturk.accept_hit(hit_id, "A1"), "A1")
        return BrowserTab(task_url, ip_address).give_consent()

    open_hit(first_hit_id, "127.0.0.1").complete_hits()
    moderation.exclude_worker(batch.study.workers.get(), "Careless", "tester")

    assert not open_hit(second_hit_id, "127.0.0.2").form.radios


@pytest.mark.parametrize(("reward_count", "expected_status"), [(2, "surplus"), (1, "counted")])
def test_an_excluded_workers_form_releases_its_slot_if_the_budget_allows(
    study, reward_count, expected_status
):
    budget.set_budget(study, reward_count * REWARD, "tester")
    launch_paid_batch(study, hit_count=1)
    tab = open_worker_tab(study)
    moderation.exclude_worker(study.workers.get(), "Careless", "tester")

    assert submit_hit(tab)

    assert Assignment.objects.get().status == expected_status
    open_worker_tab(study).complete_hits()
    assert (sum_debts(study), budget.compute_spending(study).left) == (reward_count * REWARD, 0)
    assert compute_shortfall(study).judgment_count == 2 - reward_count
