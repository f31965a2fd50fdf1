"""A seeded random walk of Prolific events, checked against the fake Prolific's own records."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from unittest.mock import patch

from annotate.services.batches import lifecycle, progress
from annotate.services.payments import bonuses, budget, capacity, polling, review
from protocols.errors import InputError
from tests.fakes.server import ReplyError
from tests.support import markets
from tests.support.quality import build_trial_form, create_control_items
from tests.support.studies import make_study, run_jobs

PAYABLE_STATUSES = ("AWAITING REVIEW", "APPROVED")
EVENT_WEIGHTS = {
    "start_submission": 8,
    "submit_hit": 7,
    "finish_submission": 4,
    "return_submission": 3,
    "time_out_submission": 1,
    "decline_consent": 2,
    "fail_screening": 1,
    "submit_without_code": 1,
    "approve_submission": 2,
    "reject_submission": 2,
    "toggle_pause_here": 1,
    "toggle_pause_on_prolific": 2,
    "refill_batch": 1,
}
TOKEN_EVENT_WEIGHTS = {"change_fault_rate": 2, "grant_bonus": 1, "pay_late_rewards": 1}
MANUAL_EVENT_WEIGHTS = {"download_export": 3, "upload_any_export": 3}


@dataclass
class Participant:
    """One submission's browser `tab`, and the participant's progress in that tab."""

    submission_id: str
    tab: markets.BrowserTab
    hit_count: int = 0
    has_declined: bool = False


@dataclass(frozen=True, order=True)
class Snapshot:
    """Prolific's records at `step_number`: the statuses by id, the charges and the export file."""

    step_number: int
    statuses: dict = field(compare=False)
    charges: list = field(compare=False)
    export_text: str = field(compare=False)


class ProlificWalk:
    """One batch on the fake `prolific`, whose size and events are drawn with `seed`.

    With `has_token`, the site is compared with Prolific after each poll without faults. Otherwise
    it is compared at each step with the newest export that has been uploaded.
    """

    def __init__(self, prolific, seed, has_token):
        self.prolific, self.rng, self.has_token = prolific, random.Random(seed), has_token
        self.sync_probability = self.rng.choice([1, 0.5, 0.15])
        self.has_test = self.rng.random() < 0.3
        study = make_study(count=self.rng.randint(2, 7))
        if self.has_test:
            create_control_items(study, "test", 1)
        launch_options = {
            "study": study,
            "redundancy": self.rng.randint(1, 3),
            "hits_per_submission": self.rng.randint(1, 3),
            "auto_approve": has_token and self.rng.random() < 0.3,
        }
        if has_token:
            self.batch = markets.launch_market_batch("prolific", **launch_options)
            [self.study_id] = markets.list_posting_ids(self.batch)
        else:
            prolific.fee_rate = Fraction(428, 1000)  # An export has no fees, so they are estimated.
            self.batch, self.study_id = markets.launch_manual_batch(prolific, **launch_options)
        self.study, self.prolific_study = study, prolific.studies[self.study_id]
        self.participants, self.snapshots, self.history, self.counts = {}, [], [], Counter()
        self.known_snapshot, self.fault_rate = self._take_snapshot(), 0
        # Whether a researcher's pause is in force, and whether a START may be pending from before.
        self.must_stay_paused = self.may_restart = False

    def run_steps(self, step_count):
        """Apply `step_count` events, then fill the batch. Return the event counts."""
        weights = EVENT_WEIGHTS | (TOKEN_EVENT_WEIGHTS if self.has_token else MANUAL_EVENT_WEIGHTS)
        with patch("time.sleep"):
            for event_name in self.rng.choices(list(weights), list(weights.values()), k=step_count):
                self._run_step(event_name, self.rng.random() < self.sync_probability)
            self._fill_batch()
        self.counts["payments"] = len(self._take_snapshot().charges)
        self.counts["participants"] = len(self.participants)
        return self.counts

    def _run_step(self, event_name, should_sync):
        self.history.append(event_name)
        self.counts["steps"] += 1
        self.batch.refresh_from_db()
        getattr(self, event_name)()
        self.may_restart |= self.prolific_study["status"] == "AWAITING REVIEW"
        run_jobs(max_runs=4)
        if should_sync:
            self._synchronize()
        try:
            self._assert_invariants()
            if should_sync or not self.has_token:
                self._assert_site_matches(self.known_snapshot)
        except AssertionError as error:
            error.add_note(f"Events: {' '.join(self.history)}")
            raise

    # The participants' events.

    def start_submission(self):
        is_active = self.prolific_study["status"] == "ACTIVE"
        if is_active and self.prolific.has_capacity(self.study_id, "ACTIVE"):
            participant_id = f"p{len(self.participants)}"
            submission_id, tab = markets.start_prolific_study(
                self.prolific, self.batch, participant_id
            )
            self.participants[submission_id] = Participant(submission_id, tab)

    def submit_hit(self):
        if participant := self._choose_participant("ACTIVE", "TIMED-OUT"):
            self._advance_participant(participant)

    def finish_submission(self):
        if participant := self._choose_participant("ACTIVE"):
            while self._advance_participant(participant):
                pass

    def return_submission(self):
        if participant := self._choose_participant("ACTIVE", "AWAITING REVIEW"):
            self.prolific.set_status(participant.submission_id, "RETURNED")

    def time_out_submission(self):
        if participant := self._choose_participant("ACTIVE"):
            self.prolific.set_status(participant.submission_id, "TIMED-OUT")

    def decline_consent(self):
        participant = self._choose_participant("ACTIVE")
        if participant and "version" in participant.tab.form.hidden:
            participant.has_declined = True
            completion_code = participant.tab.submit_form({"decline": "yes"}).code
            self.prolific.complete_submission(participant.submission_id, completion_code)

    def fail_screening(self):
        participant = self._choose_participant("ACTIVE")
        if self.has_test and participant and "version" in participant.tab.form.hidden:
            wrong_answers, tab = build_trial_form(1, correct_count=0), participant.tab
            tab.give_consent().submit_form(wrong_answers).submit_form({}).submit_form(wrong_answers)
            self.prolific.complete_submission(participant.submission_id, tab.code)

    def submit_without_code(self):
        if participant := self._choose_participant("ACTIVE"):
            self.prolific.complete_submission(participant.submission_id, "NOCODE")

    # The researcher's events.

    def approve_submission(self):
        if self.has_token and self.rng.random() < 0.5:
            review.approve_finished_submissions(self.study, "tester")
        elif participant := self._choose_participant("AWAITING REVIEW"):
            self.prolific.review_submission(participant.submission_id, "APPROVE")

    def reject_submission(self):
        submission = review.list_submissions(self.study, review.AWAITS_REVIEW).first()
        if self.has_token and submission and self.rng.random() < 0.5:
            reason = markets.REJECTION_REASON
            review.reject_submissions(self.study, [submission.pk], reason, "tester")
        elif participant := self._choose_participant("AWAITING REVIEW"):
            self.prolific.review_submission(participant.submission_id, "REJECT")

    def toggle_pause_here(self):
        if self.batch.state == "open":
            lifecycle.pause_batch(self.batch, "tester")
        else:
            self._resume_batch()

    def toggle_pause_on_prolific(self):
        is_active = self.prolific_study["status"] == "ACTIVE"
        with suppress(ReplyError):
            self.prolific.apply_study_action(self.study_id, "PAUSE" if is_active else "START")
            self.must_stay_paused = is_active and not self.may_restart

    def refill_batch(self):
        if not (missing_count := sum(capacity.compute_missing_capacity(self.batch).values())):
            return
        total_cents = missing_count * self._get_submission_cost()
        with suppress(InputError):  # The marketplace may fail, or the study may be stopped.
            if self.batch.state == "closed":
                lifecycle.resume_batch(self.batch, "tester")
                self.must_stay_paused, self.may_restart = False, True
            lifecycle.refill_batch(self.batch, "tester", total_cents)
            self.must_stay_paused, self.may_restart = False, True
            self.counts["added places"] += missing_count
            if not self.has_token:
                self.prolific_study["total_available_places"] += missing_count

    def change_fault_rate(self):
        self.fault_rate = self.rng.choice([0, 0, 0.3, 1])
        self.prolific.inject_random_faults(self.fault_rate, self.rng.random())

    def grant_bonus(self):
        workers = self.study.workers.filter(sessions__isnull=False).order_by("pk")
        if workers:
            recipients, request_key = [self.rng.choice(workers)], str(len(self.history))
            # A distinct amount identifies each bonus among Prolific's charges.
            bonus_cents = len(self.history)
            bonuses.grant_bonus(
                self.study, recipients, bonus_cents, "Thanks", "tester", request_key=request_key
            )

    def pay_late_rewards(self):
        submissions = review.list_submissions(self.study, review.IS_TIMED_OUT_AND_UNPAID)
        if submission_ids := list(submissions.values_list("pk", flat=True)):
            bonuses.pay_timed_out_submissions(self.study, submission_ids, "tester")

    def download_export(self):
        self.snapshots.append(self._take_snapshot())

    def upload_any_export(self):
        if self.snapshots:
            self._upload_snapshot(self.rng.choice(self.snapshots))

    def _choose_participant(self, *statuses):
        submissions = self.prolific.list_study_submissions(self.study_id)
        submission_ids = [row["id"] for row in submissions if row["status"] in statuses]
        return self.participants[self.rng.choice(submission_ids)] if submission_ids else None

    def _advance_participant(self, participant):
        """Submit the next HIT of `participant`, or else their completion code. Return whether a HIT
        was submitted.
        """
        tab = participant.tab
        if "version" in tab.form.hidden and tab.give_consent() and self.has_test:
            tab.submit_form(build_trial_form(1, correct_count=3)).submit_form({})
        if "Refresh" in tab.response:
            self.counts["waits"] += 1
            markets.advance_time(seconds=100)
            assert "Refresh" not in tab.open_url(tab.path).response
        if tab.form.radios:
            participant.hit_count += 1
            tab.submit_form(tab.form.build_post_data())
            return True
        if self.prolific.submissions[participant.submission_id]["status"] == "ACTIVE":
            assert participant.hit_count, "a participant who holds a place got no work"
            assert tab.code == self.batch.recruitment.completed_code
            self.prolific.complete_submission(participant.submission_id, tab.code)
        return False

    def _resume_batch(self):
        with suppress(InputError):  # The batch may be full, or its study stopped.
            lifecycle.resume_batch(self.batch, "tester")
            self.must_stay_paused, self.may_restart = False, True

    def _take_snapshot(self):
        submissions = self.prolific.list_study_submissions(self.study_id)
        statuses = {submission["id"]: submission["status"] for submission in submissions}
        charges = [charge for charge in self.prolific.charges if charge.submission in statuses]
        export_text = self.prolific.build_export(self.study_id)
        return Snapshot(len(self.history), statuses, charges, export_text)

    def _upload_snapshot(self, snapshot):
        if snapshot.statuses:
            assert markets.upload_export(self.batch, snapshot.export_text).state == "done"
            self.counts["older exports"] += snapshot < self.known_snapshot
            self.known_snapshot = max(self.known_snapshot, snapshot)

    def _synchronize(self):
        """Synchronize the site with Prolific's current records, without fault injection."""
        if not self.has_token:
            self._upload_snapshot(self._take_snapshot())
            return
        self.prolific.inject_random_faults(0)
        run_jobs()
        polling.poll_study(self.study)
        run_jobs()
        markets.run_due_polls()  # The pay job's decisions have changed the study.
        self.prolific.inject_random_faults(self.fault_rate, self.rng.random())
        self.known_snapshot = self._take_snapshot()
        self.may_restart &= self.prolific_study["status"] != "ACTIVE"

    def _get_submission_cost(self):
        reward = self.prolific_study["reward"]
        return reward + self.prolific.compute_fee(reward)

    def _assert_invariants(self):
        charges = self._take_snapshot().charges
        assert max(Counter(map(repr, charges)).values(), default=1) == 1, "a payment was repeated"
        reward = self.prolific_study["reward"]
        full_rewards = [charge.submission for charge in charges if charge.cents == reward]
        assert len(set(full_rewards)) == len(full_rewards), "a submission was paid twice"
        total_cents = sum(charge.cents + charge.fee for charge in charges)
        assert markets.sum_confirmed_cents(self.study) <= total_cents
        assert not (self.must_stay_paused and self.prolific_study["status"] == "ACTIVE")
        assert not self.study.jobs.filter(state="failed").exists()

    def _assert_site_matches(self, snapshot):
        """Assert that the ledger and the overview's statistics are consistent with `snapshot`."""
        self.counts["comparisons"] += 1
        payment_fields = ("submission__external_id", "cents", "fee")
        paid_rows = self.study.payments.filter(state="confirmed").values_list(*payment_fields)
        charge_rows = [(charge.submission, charge.cents, charge.fee) for charge in snapshot.charges]
        assert sorted(paid_rows) == sorted(charge_rows)
        assert budget.compute_spending(self.study).paid == sum(sum(row[1:]) for row in charge_rows)

        late_rewards = self.study.payments.filter(kind="late_reward")
        late_ids = set(late_rewards.values_list("submission__external_id", flat=True))
        owed_ids, payable_ids = set(), set(late_ids)
        for submission_id, status in snapshot.statuses.items():
            participant = self.participants[submission_id]
            has_finished = participant.tab.code == self.batch.recruitment.completed_code
            is_late = status == "TIMED-OUT" and has_finished and submission_id not in late_ids
            if is_late or (status == "AWAITING REVIEW" and not participant.has_declined):
                owed_ids.add(submission_id)
            if status in PAYABLE_STATUSES:
                payable_ids.add(submission_id)
        rewards = self.study.payments.filter(kind="reward").exclude(state="confirmed")
        owed_rewards = rewards.exclude(state="cancelled")
        assert set(owed_rewards.values_list("submission__external_id", flat=True)) == owed_ids
        self._assert_progress_matches(payable_ids)

    def _assert_progress_matches(self, payable_ids):
        """Assert that the stored assignments are those of the submissions `payable_ids`, and that
        they are counted up to each HIT's slot count.
        """
        self.batch.refresh_from_db()
        accepted_work = self.batch.assignments.filter(status__in=("counted", "surplus"))
        assert Counter(accepted_work.values_list("session__external_id", flat=True)) == Counter(
            {pk: self.participants[pk].hit_count for pk in payable_ids}
        )
        judgment_counts = Counter(accepted_work.values_list("hit", flat=True))
        expected_count = 0
        for hit in self.batch.hits.all():
            held_count = hit.assignments.filter(holds_slot=True).count()
            assert hit.free_slots == hit.slot_count - held_count
            expected_count += min(hit.slot_count, judgment_counts[hit.pk])
        shown_count = progress.compute_progress(self.study).counted_submissions
        assert shown_count == accepted_work.filter(status="counted").count()
        assert shown_count == expected_count or self.batch.state == "closed"
        if self.has_token and self.prolific.can_start(self.study_id):
            assert (self.batch.state == "open") == (self.prolific_study["status"] == "ACTIVE")

    def _fill_batch(self):
        """Resume, refill and complete the batch until it is full or its study is stopped."""
        self.fault_rate = 0
        for submission in self.prolific.list_study_submissions(self.study_id):
            if submission["return_requested"] and submission["status"] == "AWAITING REVIEW":
                self.prolific.set_status(submission["id"], "RETURNED")
        for _ in range(3 * self.batch.slot_count + 3):
            self._run_step("finish_submission", should_sync=True)
            if self.batch.counted_submissions == self.batch.slot_count:
                self.counts["filled batches"] += 1
                return
            if self.study_id in self.prolific.stopped_study_ids:
                return
            for code_entry in self.prolific_study["completion_codes"]:
                if "slots" in code_entry["actions"][0]:
                    code_entry["actions"][0]["slots"] += 1
            self._resume_batch()
            self._run_step("refill_batch", should_sync=True)
            if not self.has_token and self.prolific_study["status"] != "ACTIVE":
                self.toggle_pause_on_prolific()
            self._run_step("start_submission", should_sync=False)
        raise AssertionError(f"the batch did not fill. Events: {' '.join(self.history)}")
