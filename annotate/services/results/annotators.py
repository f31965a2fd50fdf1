"""Each annotator's stored statistics, merged over properties.

Every page that shows a worker's agreement reads it through this module.
"""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

from annotate.models.results import Analysis
from annotate.models.studies import Study
from annotate.services.results.analyses import get_latest_analysis
from annotate.services.results.storage import read_table_rows

type Row = dict[str, Any]


def list_annotator_summaries(analysis: Analysis, batch_number: int | None = None) -> list[Row]:
    """Return one row per annotator of `analysis`, in ascending order of agreement.

    The rows describe the batch `batch_number`, or the study if `batch_number` is None.
    """
    rows_by_annotator: dict[str, list[Row]] = defaultdict(list)
    for row in read_table_rows(analysis, "annotators", batch_number):
        rows_by_annotator[row["annotator"]].append(row)
    summaries = map(_merge_properties, rows_by_annotator.values())
    return sorted(summaries, key=lambda row: (row["agreement"] is None, row["agreement"] or 0))


def _merge_properties(rows: list[Row]) -> Row:
    """Merge one annotator's `rows`, weighting each property's agreement by its shared judgments."""
    compared_rows = [row for row in rows if row["shared"] and row["agreement"] is not None]
    shared_count = sum(row["shared"] for row in compared_rows)
    weighted_sum = sum(row["agreement"] * row["shared"] for row in compared_rows)
    return rows[0] | {
        "item_count": max(row["responses"] for row in rows),
        "agreement": weighted_sum / shared_count if shared_count else None,
        "biases": {row["property"]: row["bias"] for row in rows},
    }


def load_worker_agreement(study: Study) -> Mapping[str, float | None]:
    """Return each worker's agreement in the published analysis of `study`, by pseudonym."""
    analysis = get_latest_analysis(study)
    return _load_cached_agreement(analysis, analysis.published_at) if analysis else {}


@lru_cache(maxsize=8)
def _load_cached_agreement(
    analysis: Analysis, _published_at: datetime | None
) -> Mapping[str, float | None]:
    """Load `analysis`'s agreement by pseudonym. `_published_at` distinguishes a reused id."""
    return {row["annotator"]: row["agreement"] for row in list_annotator_summaries(analysis)}
