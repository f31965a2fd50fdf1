import pandas as pd
import pytest

from analysis.papers import collapse_ratings, select_ordinal_scales
from analysis.papers.configurations import configurations
from protocols.errors import InputError
from protocols.question_types.rating import RatingScale
from tests.analysis.papers.studies import FIVE_POINT_SCALE, build_responses


def build_judgment_rows(item, annotator, **ratings):
    return [
        (item, "subj", rating, True, annotator, property_name)
        for property_name, rating in ratings.items()
    ]


@pytest.mark.parametrize(
    ("first_point", "expected_ratings"),
    [(1, [1, 1, 3, 5, 5]), (1, [1, 1, 4, 4]), (1, [1, 2, 3]), (-3, [-3, -3, -3, 0, 3, 3, 3])],
)
def test_ratings_collapse_to_the_nearer_end_of_the_scale(first_point, expected_ratings):
    scale = RatingScale(labels=("",) * len(expected_ratings), first=first_point)

    assert (
        collapse_ratings(pd.Series(scale.points, dtype=float), scale).tolist() == expected_ratings
    )


def test_each_complete_judgment_is_one_vector():
    responses = build_responses(
        *build_judgment_rows("a", "ann", count=5, rank=1),
        *build_judgment_rows("a", "bo", count=4, rank=2),
        *build_judgment_rows("b", "ann", count=3, rank=2),
        *build_judgment_rows("c", "ann", count=5),
    )

    configuration_counts = configurations(
        responses.table, dict.fromkeys(["count", "rank"], FIVE_POINT_SCALE)
    )

    assert configuration_counts.to_dict("list") == {
        "Rank": [1, 2],
        "Count": [2, 1],
        "count": [5, 3],
        "rank": [1, 1],
    }


def test_a_rare_property_is_excluded_unless_named():
    responses = build_responses(
        *build_judgment_rows("a", "ann", moves=5, pilot=1),
        *build_judgment_rows("b", "ann", moves=1),
        *build_judgment_rows("c", "ann", moves=2),
    )

    assert list(select_ordinal_scales(responses.table, responses.scales)) == ["moves"]
    assert list(select_ordinal_scales(responses.table, responses.scales, ["pilot"])) == ["pilot"]
    with pytest.raises(InputError, match="'move' is not a rated property; the study has moves"):
        select_ordinal_scales(responses.table, responses.scales, ["move"])
