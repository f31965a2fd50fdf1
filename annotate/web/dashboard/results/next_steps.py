"""The actions that the Agreement tab recommends, in the order in which to take them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from django.urls import reverse

from analysis.reliability import PropertyReliability, Remedy
from analysis.sections import format_count
from annotate.services.batches.shortfall import Shortfall, compute_shortfall
from annotate.services.workers.caveats import list_flagged_included_workers
from annotate.web.dashboard.results import ResultScope
from annotate.web.dashboard.results.verdict import format_names, format_property_names


class NextStep(NamedTuple):
    """A recommended action, its reason in the study's data, and the page that performs it."""

    title: str
    reason: str
    url: str
    changes_study: bool = True
    """Whether the page at `url` requires the editor role, and a study that is not archived."""


def list_next_steps(
    scope: ResultScope, properties: Sequence[PropertyReliability], item_counts: Mapping[int, int]
) -> list[NextStep]:
    """Return the steps for `scope`. Steps that change the set of analyzed judgments come first.

    `properties` are sorted by ascending reliability. `item_counts` maps a number of judgments to
    the number of items with that count.
    """
    steps = list(_generate_worker_steps(scope))
    shortfall = compute_shortfall(scope.study)
    if shortfall.judgment_count:
        steps.append(_build_replacement_step(scope, shortfall))
    if scope.is_interim:
        reason = "More submissions are expected, so these figures will change."
        url = scope.build_url("study", batch=None)
        steps.append(NextStep("Follow the collection", reason, url, changes_study=False))
    properties_by_remedy = defaultdict(list)
    for reliability in properties:
        properties_by_remedy[reliability.remedy].append(reliability)
    if unclear_properties := properties_by_remedy[Remedy.REWORDING]:
        steps.append(_build_rewording_step(scope, unclear_properties))
    if skewed_properties := properties_by_remedy[Remedy.VARIED_ITEMS]:
        reason = f"Nearly every answer to {format_property_names(skewed_properties)} is the same, "
        reason += "so the labels hardly tell items apart."
        steps.append(
            NextStep("Add more varied items", reason, scope.build_url("add_items", batch=None))
        )
    if shortfall.judgment_count:  # The replacements may supply the second judgments.
        properties_by_remedy.pop(Remedy.OVERLAP, None)
    # The remaining steps buy judgments, which an open batch may yet supply.
    if not scope.is_interim:
        steps += _generate_purchase_steps(scope, properties_by_remedy, item_counts)
    return steps


def _generate_worker_steps(scope: ResultScope) -> Iterator[NextStep]:
    if pseudonyms := list_flagged_included_workers(scope.study):
        title = f"Review {format_count(len(pseudonyms), 'flagged worker')}"
        reason = f"The answers of {format_names(pseudonyms)} count until you exclude them."
        url = scope.build_url("workers", batch=None, show="flagged")
        yield NextStep(title, reason, url, changes_study=False)


def _build_replacement_step(scope: ResultScope, shortfall: Shortfall) -> NextStep:
    title = f"Replace {format_count(shortfall.judgment_count, 'missing judgment')}"
    reason = f"The study is short of judgments on {format_count(shortfall.item_count, 'item')}"
    if shortfall.unlabelled_count:
        reason += f", which leaves {shortfall.unlabelled_count:,} with no label"
    url = scope.build_url("replace", batch=None)
    return NextStep(title, f"{reason}. You see the cost first.", url)


def _generate_purchase_steps(
    scope: ResultScope,
    properties_by_remedy: Mapping[Remedy | None, Sequence[PropertyReliability]],
    item_counts: Mapping[int, int],
) -> Iterator[NextStep]:
    """Yield the steps that collect more judgments. `item_counts` is as in `list_next_steps`."""
    if unpaired_properties := properties_by_remedy.get(Remedy.OVERLAP):
        # A top-up would not help: its judgments are excluded from agreement.
        batches = [scope.batch] if scope.batch else scope.batches
        batches = [
            batch for batch in batches if batch.counted_submissions and not batch.repeats_items
        ]
        if batch := min(batches, key=lambda batch: batch.slot_count, default=None):
            reason = (
                f"Agreement on {format_property_names(unpaired_properties)} needs two judgments "
            )
            reason += f"of the same items. Extend {str(batch).lower()}; you see the cost first."
            yield NextStep(
                "Collect a second judgment", reason, _build_extension_url(scope, batch.number, 1)
            )
    if noisy_properties := properties_by_remedy.get(Remedy.MORE_JUDGMENTS):
        yield _build_top_up_step(scope, noisy_properties, item_counts)
    if uncertain_properties := properties_by_remedy.get(Remedy.MORE_ITEMS):
        item_count_text = format_count(sum(item_counts.values()), "item")
        reason = f"With {item_count_text}, α is too uncertain for "
        reason += f"{format_property_names(uncertain_properties)}."
        yield NextStep(
            "Launch more items",
            reason,
            reverse("dashboard:launch", args=[scope.study.key], query={"seed": ""}),
        )


def _build_rewording_step(
    scope: ResultScope, properties: Sequence[PropertyReliability]
) -> NextStep:
    title = "Reword a question" if len(properties) == 1 else "Reword the unclear questions"
    reason = f"Annotators agree so little on {format_property_names(properties)} that more "
    reason += "judgments would hardly help."
    return NextStep(title, reason, scope.build_url("protocol", batch=None))


def _build_top_up_step(
    scope: ResultScope, properties: Sequence[PropertyReliability], item_counts: Mapping[int, int]
) -> NextStep:
    """Return the step that collects enough judgments for `properties`. If `scope` is one batch, the
    step extends that batch.

    `item_counts` is as in `list_next_steps`.
    """
    required_count = max(reliability.required_judgments or 0 for reliability in properties)
    extra_count = max(
        math.ceil((reliability.required_judgments or 0) - reliability.judgments_per_item)
        for reliability in properties
    )
    reason = f"About {format_count(extra_count, 'more judgment')} per item would make "
    reason += f"{format_property_names(properties)} reliable. You see the cost first."
    if scope.batch:
        url = _build_extension_url(scope, scope.batch.number, extra_count)
        return NextStep(f"Extend {str(scope.batch).lower()}", reason, url)
    item_count = sum(count for size, count in item_counts.items() if size < required_count)
    item_count = item_count or sum(item_counts.values())
    is_single_label = len(properties) == 1 and properties[0].name in scope.label_names
    url = scope.build_url(
        "launch",
        top_up=item_count,
        redundancy=extra_count,
        property=properties[0].name if is_single_label else "",
    )
    return NextStep(f"Top up {format_count(item_count, 'item')}", reason, url)


def _build_extension_url(scope: ResultScope, batch_number: int, extra_count: int) -> str:
    url_arguments = [scope.study.key, batch_number]
    return reverse("dashboard:extend_batch", args=url_arguments, query={"extra": extra_count})
