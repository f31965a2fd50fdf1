"""The sampling error of c, the product of a pair's ridit confidences.

A ridit score is a rank among its annotator's judgments, so each judgment shifts the scores of the
annotator's other judgments. A sample with many high-confidence items lowers the score of every
confidence level, which raises κ at a given c. An interval that treats the scores as fixed is
therefore too narrow.
"""

import numpy as np

from analysis.agreement import Judgments
from analysis.agreement.bootstrap import Influence
from analysis.solvers import FloatArray, IntArray, sum_by_group


def compute_ridit_influence(judgments: Judgments, pairs: IntArray, slopes: FloatArray) -> Influence:
    """Return the influence on some statistics that acts through the ridit scores of `judgments`.

    `slopes` holds the derivatives of the statistics (columns) with respect to the c of each of
    `pairs` (rows). Up to a constant for each annotator, one more copy of a judgment raises the
    annotator's higher scores by 1 / n and the tied scores by 1 / (2n), where n is the annotator's
    judgment count.
    """
    annotator, ridit = judgments.annotator, judgments.ridit
    ridit_slopes = np.add.reduce(
        [
            sum_by_group(member, slopes * ridit[partner, None], len(ridit))
            for member, partner in (pairs.T, pairs.T[::-1])
        ]
    )
    # Scores lie in (0, 1), so this key sorts by annotator and then by score.
    tie_group = np.unique(annotator + ridit, return_inverse=True)[1]
    group_slopes = sum_by_group(tie_group, ridit_slopes)
    judgment_counts = np.bincount(annotator)[annotator, None]
    terms = (group_slopes / 2 - group_slopes.cumsum(axis=0))[tie_group] / judgment_counts
    # One more copy of all of an annotator's judgments changes no score.
    terms -= sum_by_group(annotator, terms)[annotator] / judgment_counts
    return Influence(sum_by_group(judgments.item, terms), sum_by_group(annotator, terms), terms)


def compute_mean_confidence_influence(judgments: Judgments, pairs: IntArray) -> Influence:
    """Return the influence, in one column, on the mean c of `pairs` of `judgments`."""
    confidence = judgments.ridit[pairs].prod(axis=1, keepdims=True)
    pair_terms = (confidence - confidence.mean()) / len(pairs)
    terms = sum_by_group(pairs.ravel(), pair_terms.repeat(2, axis=0), len(judgments.ridit))
    # Both judgments of a pair belong to its item.
    item_terms = sum_by_group(judgments.item, terms / 2)
    direct_influence = Influence(item_terms, sum_by_group(judgments.annotator, terms), terms)
    slopes = np.full_like(confidence, 1 / len(pairs))
    return direct_influence + compute_ridit_influence(judgments, pairs, slopes)
