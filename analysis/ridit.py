"""Ridit scores: each rating's position in its annotator's own distribution of ratings.

    ridit(k) = P(X < k) + P(X = k) / 2

where P is the annotator's relative frequencies. Scores lie in (0, 1) and have the mean ½.
Bross (1958), "How to use ridit analysis", Biometrics 14(1).
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def ridit_scores(
    table: pd.DataFrame, column: str, within: Sequence[str] = ("annotator", "property")
) -> pd.Series[float]:
    """Return the ridit score of `column` for each row of `table`, grouped by the columns `within`.

    A missing rating has a missing score, and does not count in its group.
    """
    rating_groups = table.groupby(list(within), sort=False, observed=True, dropna=False)[column]
    # Tied ratings share their average rank, which is n·ridit + ½.
    return (rating_groups.rank() - 0.5) / rating_groups.transform("count")


def add_ridits(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the ridit score of `confidence` as `ridit`. An existing `ridit` column is
    kept.
    """
    return table if "ridit" in table else table.assign(ridit=ridit_scores(table, "confidence"))


def get_ridits(responses: pd.DataFrame) -> NDArray[np.float64]:
    """Return the `ridit` column of `responses`, with the neutral ½ for each missing score."""
    return np.asarray(responses.reindex(columns=["ridit"])["ridit"].astype(float).fillna(0.5))
