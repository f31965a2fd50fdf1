"""A model of a study on paid invite links, written from the docs and without crowdsem's code."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(eq=False)
class ModelBatch:
    number: int
    reward: int
    is_replacement: bool
    is_closed: bool = False


@dataclass(eq=False)
class ModelHit:
    """A HIT of the model. `slot_count` is the number of submissions that the HIT needs while it has
    an item to serve.
    """

    batch: ModelBatch
    item_keys: list[str]
    slot_count: int


@dataclass(eq=False)
class ModelForm:
    """A claim, and later its submission. `responses` has a value for each of `item_keys`."""

    worker: str
    hit: ModelHit
    item_keys: list[str]
    protocol_version: int
    holds_slot: bool = True
    responses: list[str] | None = None

    @property
    def is_counted(self):
        return self.holds_slot and self.responses is not None


@dataclass
class StudyModel:
    """The expected state of a study. Workers are identified by pseudonym, and items by key. Amounts
    are in cents.
    """

    batches: list[ModelBatch] = field(default_factory=list)
    hits: dict[int, ModelHit] = field(default_factory=dict)
    open_forms: list[ModelForm] = field(default_factory=list)
    submissions: list[ModelForm] = field(default_factory=list)
    redundancies: dict[str, int] = field(default_factory=dict)
    list_numbers: dict[str, int] = field(default_factory=dict)
    withdrawn_keys: set[str] = field(default_factory=set)
    excluded_workers: set[str] = field(default_factory=set)
    earnings: Counter[str] = field(default_factory=Counter)
    payouts: Counter[str] = field(default_factory=Counter)
    protocol_version: int = 1

    def list_served_keys(self, hit):
        return [item_key for item_key in hit.item_keys if item_key not in self.withdrawn_keys]

    def count_submissions(self, hit):
        return sum(form.is_counted for form in self.submissions if form.hit is hit)

    def count_slots(self, hit):
        return hit.slot_count if self.list_served_keys(hit) else self.count_submissions(hit)

    def count_unfilled_slots(self, hit):
        return self.count_slots(hit) - self.count_submissions(hit)

    def count_free_slots(self, hit):
        claim_count = sum(form.holds_slot for form in self.open_forms if form.hit is hit)
        return self.count_unfilled_slots(hit) - claim_count

    def list_hits(self, batch):
        return [hit for hit in self.hits.values() if hit.batch is batch]

    def list_live_hits(self):
        return [hit for hit in self.hits.values() if not hit.batch.is_closed]

    def count_judgments(self):
        """Return the number of judgments from which each item's label is aggregated, by key."""
        return Counter(
            item_key
            for form in self.submissions
            if form.is_counted and form.worker not in self.excluded_workers
            for item_key in set(form.item_keys) - self.withdrawn_keys
        )

    def compute_balances(self):
        """Return each served item's count of collected and expected judgments, minus its
        redundancy, by key.
        """
        judgment_counts = self.count_judgments()
        for hit in self.list_live_hits():
            judgment_counts.update(hit.item_keys * self.count_unfilled_slots(hit))
        return {
            item_key: judgment_counts[item_key] - redundancy
            for item_key, redundancy in self.redundancies.items()
            if item_key not in self.withdrawn_keys
        }

    def compute_missing_counts(self):
        return {key: -balance for key, balance in self.compute_balances().items() if balance < 0}

    def compute_reserve(self):
        slotless_forms = [form for form in self.open_forms if not form.holds_slot]
        return sum(form.hit.batch.reward for form in slotless_forms) + sum(
            hit.batch.reward * self.count_unfilled_slots(hit) for hit in self.list_live_hits()
        )

    def list_claimable_hits(self, worker):
        """Return the HITs that `worker`, who has no open form, may claim."""
        own_forms = [form for form in self.submissions if form.worker == worker]
        seen_keys = {item_key for form in own_forms for item_key in form.item_keys}
        return [
            hit
            for hit in self.list_live_hits()
            if worker not in self.excluded_workers and self.count_free_slots(hit)
            if seen_keys.isdisjoint(self.list_served_keys(hit))
            if all(form.hit is not hit for form in own_forms)
        ]

    def submit_form(self, form, responses):
        form.holds_slot = form.holds_slot or self._may_take_slot(form)
        form.responses = responses
        self.open_forms.remove(form)
        self.submissions.append(form)
        self.earnings[form.worker] += form.hit.batch.reward
        self._close_full_batches()

    def close_batch(self, batch):
        batch.is_closed = True
        self._release_slots(lambda form: form.hit.batch is batch)

    def exclude_worker(self, worker):
        self.excluded_workers.add(worker)
        self._release_slots(lambda form: form.worker == worker)

    def include_worker(self, worker):
        self.excluded_workers.remove(worker)
        self._cancel_unneeded_slots()

    def erase_worker(self, worker):
        for form in self.submissions:
            form.hit.slot_count -= form.worker == worker and form.is_counted
        self.submissions = [form for form in self.submissions if form.worker != worker]
        self.open_forms = [form for form in self.open_forms if form.worker != worker]
        self.excluded_workers.discard(worker)

    def withdraw_item(self, item_key):
        self.withdrawn_keys.add(item_key)
        self._release_slots(lambda form: not self.list_served_keys(form.hit))
        self._close_full_batches()

    def restore_item(self, item_key):
        """Restore the item `item_key`. A batch that regains slots assigns them to its surplus
        submissions, then to its open forms.
        """
        old_counts = {hit: self.count_slots(hit) for hit in self.hits.values()}
        self.withdrawn_keys.remove(item_key)
        batches = {hit.batch for hit, count in old_counts.items() if self.count_slots(hit) > count}
        for form in (*self.submissions, *self.open_forms):
            if form.hit.batch in batches:
                form.holds_slot = form.holds_slot or self._may_take_slot(form)
        self._close_full_batches()
        self._cancel_unneeded_slots()

    def _may_take_slot(self, form):
        is_allowed = not form.hit.batch.is_closed and form.worker not in self.excluded_workers
        return is_allowed and self.count_free_slots(form.hit) > 0

    def _release_slots(self, is_selected):
        for form in filter(is_selected, self.open_forms):
            form.holds_slot = False

    def _close_full_batches(self):
        for batch in self.batches:
            if not any(map(self.count_unfilled_slots, self.list_hits(batch))):
                self.close_batch(batch)

    def _cancel_unneeded_slots(self):
        for hit in reversed(self.list_live_hits()):
            while hit.batch.is_replacement and self.count_free_slots(hit):
                balances = self.compute_balances()
                if min(balances[item_key] for item_key in self.list_served_keys(hit)) < 1:
                    break
                hit.slot_count -= 1
        self._close_full_batches()
