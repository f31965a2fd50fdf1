"""Queries for the number of judgments from which each label of an analysis was aggregated."""

from django.db.models import Count

from annotate.models.batches import Batch
from annotate.models.results import Analysis


def count_items_by_judgments(analysis: Analysis, batch: Batch | None = None) -> dict[int, int]:
    """Return the number of labelled items of `analysis` by judgment count, including top-ups.

    With `batch`, only the items that it first launched are counted.
    """
    results = analysis.items.filter(annotators__gt=0)
    results = results.filter(item__batch=batch) if batch else results
    return dict(results.values_list("annotators").annotate(Count("pk")))
