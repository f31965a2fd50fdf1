"""Granting and sending bonuses, each at most once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from annotate.marketplaces.mturk.client import MTurkClient
from annotate.marketplaces.prolific.client import ProlificClient
from annotate.services.payments import bonuses, budget, dispatch, ledger
from protocols.errors import InputError
from tests.fakes.server import AFTER_EFFECT, BEFORE_EFFECT
from tests.support.markets import (
    advance_time,
    complete_mturk_hit,
    complete_prolific_study,
    launch_market_batch,
    list_posting_ids,
    poll_batch,
    run_due_polls,
    sum_confirmed_cents,
)
from tests.support.studies import run_jobs


class BonusScenario:
    """A study on `market` with one worker, whose submission `fake_marketplace` lists."""

    def __init__(self, market, fake_marketplace):
        self.fake_marketplace, batch = (
            fake_marketplace,
            launch_market_batch(market, hits=1, redundancy=2),
        )
        self.send_operation = "SendBonus" if market == "mturk" else "pay_bonuses"
        if market == "mturk":
            self.submission = complete_mturk_hit(fake_marketplace, *list_posting_ids(batch), "A1")
        else:
            self.submission = complete_prolific_study(fake_marketplace, batch, "p1")
        poll_batch(batch)
        self.study = batch.study

    def grant_bonus(self, cents=150, key="k", reason="Thanks"):
        workers = list(self.study.workers.all())
        return bonuses.grant_bonus(self.study, workers, cents, reason, "x", request_key=key)[0].pk

    @property
    def bonus_states(self):
        return [
            payment.state for payment in self.study.payments.filter(kind="bonus").order_by("pk")
        ]

    @property
    def paid_amounts(self):
        return [charge.cents for charge in self.fake_marketplace.list_charges("bonus")]


@pytest.fixture(params=["mturk", "prolific"])
def scenario(request, db):
    return BonusScenario(request.param, request.getfixturevalue(request.param))


@pytest.fixture
def prolific_scenario(db, prolific):
    return BonusScenario("prolific", prolific)


def test_a_request_key_pays_once(scenario):
    assert scenario.grant_bonus() == scenario.grant_bonus() != scenario.grant_bonus(key="other")
    with pytest.raises(InputError, match="another amount"):
        scenario.grant_bonus(151)
    run_jobs()
    assert (scenario.paid_amounts, scenario.bonus_states) == ([150, 150], ["confirmed"] * 2)
    assert sum_confirmed_cents(scenario.study) == scenario.fake_marketplace.total_cents


@pytest.mark.parametrize("fault", [*BEFORE_EFFECT, *AFTER_EFFECT])
def test_after_a_fault_a_bonus_is_paid_once_or_shown_as_unknown(scenario, fault):
    scenario.fake_marketplace.inject_faults(scenario.send_operation, fault)
    scenario.grant_bonus()
    run_due_polls()
    run_due_polls()
    is_unknown = scenario.send_operation == "pay_bonuses" and fault in ("error", "drop")
    assert (scenario.paid_amounts, scenario.bonus_states) == (
        ([], ["unknown"]) if is_unknown else ([150], ["confirmed"])
    )
    assert sum_confirmed_cents(scenario.study) == scenario.fake_marketplace.total_cents


@pytest.mark.parametrize("market", ["mturk", "prolific"])
def test_two_processes_that_send_one_bonus_pay_it_once(
    transactional_db, request, market, monkeypatch
):
    scenario = BonusScenario(market, request.getfixturevalue(market))
    payment_id, barrier = scenario.grant_bonus(), threading.Barrier(2, timeout=60)
    client_class = MTurkClient if market == "mturk" else ProlificClient
    prepare_bonus = client_class.prepare_bonus
    monkeypatch.setattr(
        client_class, "prepare_bonus", lambda *args: (prepare_bonus(*args), barrier.wait())[0]
    )

    def send_in_thread(_):
        dispatch.send_bonus(payment_id)
        connection.close()

    with ThreadPoolExecutor() as thread_pool:
        list(thread_pool.map(send_in_thread, range(2)))
    assert (scenario.paid_amounts, scenario.fake_marketplace.calls[scenario.send_operation]) == (
        [150],
        1,
    )


def test_a_failed_bonus_waits_for_a_retry_or_a_cancellation(scenario):
    initial_funds, scenario.fake_marketplace.funds = scenario.fake_marketplace.funds, 0
    retried_payment_id, cancelled_payment_id = (
        scenario.grant_bonus(),
        scenario.grant_bonus(200, "other"),
    )
    run_due_polls()
    assert scenario.bonus_states == ["failed"] * 2
    assert "funds" in scenario.study.payments.get(pk=retried_payment_id).last_error

    scenario.fake_marketplace.funds = initial_funds
    ledger.retry_payments(scenario.study, [retried_payment_id], "tester")
    ledger.cancel_payments(scenario.study, [cancelled_payment_id], "tester")
    run_due_polls()
    assert (scenario.paid_amounts, scenario.bonus_states) == ([150], ["confirmed", "cancelled"])


def test_an_owed_bonus_is_looked_up_after_a_restore(scenario):
    scenario.grant_bonus()
    run_jobs()
    scenario.study.payments.filter(kind="bonus").update(state="owed", sent_at=None)
    ledger.mark_unfinished_unknown()
    run_due_polls()
    assert (scenario.bonus_states, scenario.fake_marketplace.calls[scenario.send_operation]) == (
        ["confirmed"],
        1,
    )


@pytest.mark.parametrize(
    ("bonus_options", "expected_message"),
    [({"cents": 0}, "from 0.01"), ({"reason": " "}, "a reason"), ({"key": ""}, "needs a key")],
)
def test_a_bonus_needs_an_amount_a_reason_and_a_key(
    prolific_scenario, bonus_options, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        prolific_scenario.grant_bonus(**bonus_options)


def test_delayed_prolific_bonuses_stay_sent_and_equal_ones_are_serialized(
    prolific_scenario, prolific
):
    prolific.slow_bonuses = True
    prolific.submissions[prolific_scenario.submission]["bonus_payments"].append(
        150
    )  # Paid on its site.
    prolific_scenario.grant_bonus(), prolific_scenario.grant_bonus(key="other")
    for expected_states in (["sent", "owed"], ["confirmed", "sent"], ["confirmed"] * 2):
        run_due_polls()
        run_due_polls()
        assert prolific_scenario.bonus_states == expected_states
        prolific.settle_bonuses()
    assert prolific_scenario.paid_amounts == [150, 150]


@pytest.mark.parametrize("is_delayed", [False, True])
def test_retrying_an_unknown_bonus_needs_the_timeout_and_a_lookup(
    prolific_scenario, prolific, is_delayed
):
    prolific.slow_bonuses = is_delayed
    prolific.inject_faults("pay_bonuses", "drop after" if is_delayed else "drop")
    payment_id = prolific_scenario.grant_bonus()
    run_due_polls()
    for ledger_action in (ledger.retry_payments, ledger.mark_payments_paid, ledger.cancel_payments):
        with pytest.raises(InputError, match="is unknown"):
            ledger_action(prolific_scenario.study, [payment_id], "tester")

    advance_time(minutes=31)
    ledger.retry_payments(prolific_scenario.study, [payment_id], "tester")
    prolific.settle_bonuses()
    run_due_polls()
    assert (prolific_scenario.paid_amounts, prolific_scenario.bonus_states) == (
        [150],
        ["confirmed"],
    )


def test_a_fee_above_the_quote_cannot_exceed_the_budget(prolific_scenario, monkeypatch):
    study = prolific_scenario.study
    prolific_scenario.grant_bonus()
    budget.set_budget(study, budget.compute_spending(study).committed, "tester")
    monkeypatch.setattr(prolific_scenario.fake_marketplace, "fee_rate", 0.5)
    run_jobs()
    assert (prolific_scenario.paid_amounts, prolific_scenario.bonus_states) == ([], ["failed"])
