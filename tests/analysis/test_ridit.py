import numpy as np
import pandas as pd
import pytest
from hypothesis import given

from analysis.ridit import ridit_scores
from tests.analysis.crowds import draw_tiny_table


def test_each_annotator_is_scored_against_their_own_ratings():
    table = pd.DataFrame(
        {"annotator": list("aaaabb"), "property": "p", "confidence": [3, 5, 5, 1, 1, 2]}
    )

    # R 4.2.2: ave(confidence, annotator, FUN = function(x) (rank(x) - 0.5) / length(x))
    expected_scores = [0.375, 0.75, 0.75, 0.125, 0.25, 0.75]
    assert ridit_scores(table, "confidence").tolist() == pytest.approx(expected_scores)


def test_a_missing_rating_has_no_score_and_affects_no_other():
    table = pd.DataFrame({"annotator": "a", "property": "p", "confidence": [1, np.nan, 2]})

    scores = ridit_scores(table, "confidence").tolist()

    assert scores == pytest.approx([0.25, np.nan, 0.75], nan_ok=True)


@given(draw_tiny_table())
def test_ridits_lie_inside_the_unit_interval_and_average_one_half(table):
    assert table["ridit"].between(0, 1, inclusive="neither").all()
    assert np.allclose(table.groupby("annotator")["ridit"].mean(), 0.5)
