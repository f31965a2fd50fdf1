"""A seeded random sequence of corrections to a running study, checked against `StudyModel`."""

import random
from collections import Counter

import pytest

from annotate.models.batches import Hit
from annotate.models.workers import Worker
from annotate.services import studies
from annotate.services.assignments import claims, submissions
from annotate.services.batches import lifecycle, quotes, withdrawal
from annotate.services.batches.replacement import build_launch_request
from annotate.services.batches.shortfall import compute_shortfall
from annotate.services.payments import budget, payouts
from annotate.services.privacy.erasure import erase_worker
from annotate.services.studies.item_edits import edit_item
from annotate.services.workers import moderation
from protocols.errors import InputError
from protocols.question_types import Answer
from tests.support.correction_model import ModelBatch, ModelForm, ModelHit, StudyModel
from tests.support.results import ONE_QUESTION_PROTOCOL, read_export_rows
from tests.support.studies import make_study, start_worker_session

ACTOR = "tester"
ITEM_COUNT, NEW_WORKER_PROBABILITY = 8, 0.2
# The weight of each method of `CorrectionWalk` that is a step. One returns False if it did nothing.
STEP_WEIGHTS = {
    "claim_hit": 20,
    "submit_form": 12,
    "edit_protocol": 1,
    "edit_item": 2,
    "withdraw_item": 3,
    "restore_item": 3,
    "exclude_worker": 3,
    "include_worker": 2,
    "erase_worker": 0.5,
    "replace_judgments": 4,
    "launch_items": 3,
    "close_batch": 0.3,
    "pay_workers": 1,
}


class CorrectionWalk:
    """A study on paid invite links and its model. `seed` determines every step."""

    def __init__(self, seed):
        self.rng, self.model = random.Random(seed), StudyModel()
        self.study = make_study(ONE_QUESTION_PROTOCOL, ITEM_COUNT)
        self.sessions, self.assignment_ids, self.edited_keys = {}, {}, set()
        self.unlaunched_keys = set(self.study.items.values_list("key", flat=True))

    def run_steps(self, step_count):
        """Take `step_count` steps, then complete the study. Return the count of each step."""
        self.launch_items()
        self.assert_agreement()
        step_counts = Counter(launch_items=1)
        while step_counts.total() < step_count:
            [step_name] = self.rng.choices(list(STEP_WEIGHTS), STEP_WEIGHTS.values())
            if getattr(self, step_name)() is not False:
                step_counts[step_name] += 1
                self.assert_agreement()
        self.complete_study()
        return step_counts

    def complete_study(self):
        """Let new workers fill every batch, and assert that no item is below its redundancy."""
        while self.model.open_forms:
            self.submit_form()
        self.replace_judgments()
        while self.model.list_live_hits():
            worker = self._add_worker()
            while self.claim_hit(worker):
                self.submit_form()
        self.assert_agreement()
        assert not self.model.compute_missing_counts()

    def assert_agreement(self):
        self._assert_slots()
        self._assert_ledger()
        self._assert_exports()

    def claim_hit(self, worker=None):
        model = self.model
        busy_workers = {form.worker for form in model.open_forms}
        if not worker and self.rng.random() > NEW_WORKER_PROBABILITY:
            worker = self._choose(self.sessions.keys() - busy_workers)
        worker = worker or self._add_worker()
        session, claimable_hits = self.sessions[worker], model.list_claimable_hits(worker)
        if not (assignment_id := claims.claim_assignment(session)):
            assert not claimable_hits
            return False
        claim = submissions.find_claim(session, assignment_id)
        hit, item_keys = model.hits[claim.hit_id], self._get_keys(claim.item_ids)
        assert hit in claimable_hits
        assert item_keys == model.list_served_keys(hit)
        model.open_forms.append(ModelForm(worker, hit, item_keys, model.protocol_version))
        self.assignment_ids[worker] = assignment_id
        return True

    def submit_form(self):
        if not self.model.open_forms:
            return False
        form = self.rng.choice(self.model.open_forms)
        responses = self.rng.choices(("true", "false"), k=len(form.item_keys))
        answers = [[Answer("alive", response, 3)] for response in responses]
        session, assignment_id = self.sessions[form.worker], self.assignment_ids[form.worker]
        submissions.submit_assignment(session, assignment_id, answers)
        return self.model.submit_form(form, responses)

    def edit_protocol(self):
        self.model.protocol_version += 1
        new_text = f"Version {self.model.protocol_version}: say whether"
        studies.update_protocol(
            self.study, ONE_QUESTION_PROTOCOL.replace("Say whether", new_text), ACTOR
        )
        self.study = studies.get_study(self.study.name)

    def edit_item(self):
        """Correct a launched item, which withdraws it and adds an unlaunched copy."""
        if not (item_key := self._choose(self.model.compute_balances().keys() - self.edited_keys)):
            return False
        self.edited_keys.add(item_key)
        new_text = f"The [cat] slept {self.study.items.count()} times."
        new_item = edit_item(self.study, item_key, {"text": new_text}, ACTOR, may_replace=True)
        self.unlaunched_keys.add(new_item.key)
        return self.model.withdraw_item(item_key)

    def withdraw_item(self):
        if not (item_key := self._choose(self.model.compute_balances())):
            return False
        withdrawal.withdraw_items(self.study, [item_key], ACTOR)
        return self.model.withdraw_item(item_key)

    def restore_item(self):
        if not (item_key := self._choose(self.model.withdrawn_keys)):
            return False
        withdrawal.restore_items(self.study, [item_key], ACTOR)
        return self.model.restore_item(item_key)

    def exclude_worker(self):
        forms = (*self.model.submissions, *self.model.open_forms)
        if not (worker := self._choose({f.worker for f in forms} - self.model.excluded_workers)):
            return False
        moderation.exclude_worker(self._get_worker(worker), "careless", ACTOR)
        return self.model.exclude_worker(worker)

    def include_worker(self):
        if not (worker := self._choose(self.model.excluded_workers)):
            return False
        moderation.include_worker(self._get_worker(worker), ACTOR)
        return self.model.include_worker(worker)

    def erase_worker(self):
        if not (worker := self._choose(self.sessions)):
            return False
        erase_worker(self._get_worker(worker), ACTOR)
        del self.sessions[worker]
        return self.model.erase_worker(worker)

    def replace_judgments(self):
        if not (missing_counts := self.model.compute_missing_counts()):
            with pytest.raises(InputError, match="no judgment is missing"):
                self._launch_batch({"replace": True})
            return False
        hits = self._launch_batch({"replace": True})
        judgment_keys = [key for hit in hits for key in hit.item_keys * hit.slot_count]
        assert Counter(judgment_keys) == missing_counts
        return True

    def launch_items(self):
        if not self.unlaunched_keys:
            return False
        redundancy, terms = self.rng.randint(1, 3), {"reward": self.rng.randint(10, 90)}
        request_data = {"redundancy": str(redundancy), "per_hit": self.rng.randint(1, 3)}
        hits = self._launch_batch(request_data | {"terms": terms | {"open_link": True}})
        assert {item_key for hit in hits for item_key in hit.item_keys} == self.unlaunched_keys
        self.model.redundancies |= dict.fromkeys(self.unlaunched_keys, redundancy)
        self.model.list_numbers |= dict.fromkeys(self.unlaunched_keys, hits[0].batch.number)
        self.unlaunched_keys = set()
        return True

    def close_batch(self):
        if not (batches := [batch for batch in self.model.batches if not batch.is_closed]):
            return False
        batch = self.rng.choice(batches)
        submissions.close_batch(self.study.batches.get(number=batch.number), ACTOR)
        return self.model.close_batch(batch)

    def pay_workers(self):
        if self.model.payouts == self.model.earnings:
            return False
        payout_number = payouts.create_payout_batch(self.study, ACTOR)
        payouts.mark_payout_batch_paid(self.study, payout_number, ACTOR)
        self.model.payouts = self.model.earnings.copy()
        return True

    def _launch_batch(self, request_data):
        """Launch `request_data`, add the batch to the model, and return its `ModelHit`s."""
        request = build_launch_request(self.study, request_data)
        total_cents = quotes.quote_launch(self.study, request).quote.total
        batch = lifecycle.launch_batch(self.study, request, ACTOR, confirmed_total=total_cents)
        model_batch = ModelBatch(batch.number, batch.reward, request.replace)
        hits = {
            hit.pk: ModelHit(model_batch, self._get_keys(hit.item_ids), hit.slot_count)
            for hit in batch.hits.order_by("pk")
        }
        assert total_cents == batch.reward * sum(hit.slot_count for hit in hits.values())
        self.model.batches.append(model_batch)
        self.model.hits |= hits
        return list(hits.values())

    def _assert_slots(self):
        model = self.model
        hits = Hit.objects.filter(batch__study=self.study)
        assert {hit.pk: (hit.slot_count, hit.free_slots) for hit in hits} == {
            hit_id: (model.count_slots(hit), model.count_free_slots(hit))
            for hit_id, hit in model.hits.items()
        }
        for batch, model_batch in zip(self.study.batches.all(), model.batches, strict=True):
            model_hits = model.list_hits(model_batch)
            assert batch.slot_count == sum(map(model.count_slots, model_hits))
            assert batch.counted_submissions == sum(map(model.count_submissions, model_hits))
            assert (batch.state == "closed") == model_batch.is_closed
        shortfall, missing_counts = compute_shortfall(self.study), model.compute_missing_counts()
        item_keys = self._get_keys(shortfall.missing_counts)
        assert (
            dict(zip(item_keys, shortfall.missing_counts.values(), strict=True)) == missing_counts
        )
        assert set(self._get_keys(shortfall.unlabelled_ids)) == {
            key for key, count in missing_counts.items() if count == model.redundancies[key]
        }

    def _assert_ledger(self):
        model, spending = self.model, budget.compute_spending(self.study)
        debts = model.earnings - model.payouts
        assert (spending.paid, spending.owed) == (model.payouts.total(), debts.total())
        assert spending.reserved == model.compute_reserve()
        listed_debts = payouts.list_debts(self.study)
        assert {debt.worker.pseudonym: debt.owed_cents for debt in listed_debts} == debts

    def _assert_exports(self):
        """Assert that each response is in one export, and that no worker has judged an item
        twice.
        """
        model, long_rows, uncounted_rows = self.model, [], []
        for form in model.submissions:
            for item_key, response in zip(form.item_keys, form.responses, strict=True):
                row = form.worker, item_key, response
                if form.is_counted and item_key not in model.withdrawn_keys:
                    is_excluded = str(form.worker in model.excluded_workers).lower()
                    numbers = model.list_numbers[item_key], form.protocol_version
                    long_rows.append((*row, is_excluded, *map(str, numbers)))
                else:
                    uncounted_rows.append(row)
        assert max(Counter(row[:2] for row in long_rows + uncounted_rows).values(), default=1) == 1
        assert self._read_export("uncounted") == sorted(uncounted_rows)
        if long_rows:
            extra_columns = "excluded", "list", "protocol_version"
            assert self._read_export("long", *extra_columns) == sorted(long_rows)

    def _read_export(self, format_name, *extra_columns):
        columns = "annotator", "item", "response", *extra_columns
        rows = read_export_rows(self.study, format_name)
        return sorted(tuple(row[column] for column in columns) for row in rows)

    def _add_worker(self):
        session = start_worker_session(self.study)
        worker = Worker.objects.get(pk=session.worker_id).pseudonym
        self.sessions[worker] = session
        return worker

    def _get_worker(self, worker):
        return Worker.objects.get(pk=self.sessions[worker].worker_id)

    def _get_keys(self, item_ids):
        keys_by_id = dict(self.study.items.values_list("pk", "key"))
        return [keys_by_id[item_id] for item_id in item_ids]

    def _choose(self, candidates):
        """Return a random element of the unordered `candidates`, or None if there is none."""
        return self.rng.choice(sorted(candidates)) if candidates else None
