import numpy as np
import pytest
from hypothesis import given

from analysis.aggregation.adjusted import compute_adjusted_ratings
from analysis.simulation import Crowd, Traits
from tests.analysis.crowds import (
    draw_study,
    draw_tiny_table,
    parse_judgments,
    shuffle_and_rename,
    simulate_ratings,
)


def test_a_single_annotators_ratings_are_the_labels():
    adjusted_ratings = compute_adjusted_ratings(parse_judgments("1524"))

    assert adjusted_ratings.labels.tolist() == [1, 5, 2, 4]
    assert adjusted_ratings.bias.tolist() == [0]


def test_annotator_bias_is_subtracted_from_the_ratings():
    adjusted_ratings = compute_adjusted_ratings(
        parse_judgments("345345345" + "4.", "123123123" + ".2")
    )

    assert adjusted_ratings.bias.tolist() == pytest.approx([1, -1], abs=0.02)
    assert adjusted_ratings.labels[["item 9", "item 10"]].tolist() == pytest.approx(
        [3, 3], abs=0.02
    )


def test_a_balanced_study_has_the_biases_of_a_linear_mixed_model():
    table = parse_judgments("35244153", "24133142", "45354255", "13342131")

    # lme4 1.1.31: ranef(lmer(value ~ (1 | annotator) + (1 | item), table))$annotator
    expected_biases = [0.28749, -0.51748, 0.97746, -0.74747]
    assert compute_adjusted_ratings(table).bias.tolist() == pytest.approx(expected_biases, abs=1e-4)


def test_an_item_with_only_not_applicable_has_no_label():
    table = parse_judgments("123", "234")
    table.loc[table["item"] == "item 1", "value"] = np.nan

    assert compute_adjusted_ratings(table).labels.index.tolist() == ["item 0", "item 2"]


@pytest.mark.parametrize("redundancy", [1, 2])
def test_labels_correlate_with_true_values_more_than_mean_ratings_do(redundancy):
    table = simulate_ratings(600, Crowd(20, redundancy), Traits(sd_annotator=1.5))
    item_means = table.groupby("item")[["truth", "value"]].mean()

    correlation = compute_adjusted_ratings(table).labels.corr(item_means["truth"])

    assert correlation > item_means["value"].corr(item_means["truth"]) + 0.03


@given(draw_study(simulate_ratings))
def test_labels_are_invariant_to_row_order_and_names(table):
    renamed_table, new_item_ids = shuffle_and_rename(table, 0)
    labels = compute_adjusted_ratings(table).labels.rename(new_item_ids)

    assert compute_adjusted_ratings(renamed_table).labels.to_dict() == pytest.approx(
        labels.to_dict()
    )


@given(draw_tiny_table("12345"))
def test_labels_stay_within_the_scale_and_are_equivariant_to_its_reversal(table):
    labels = compute_adjusted_ratings(table).labels
    reversed_labels = compute_adjusted_ratings(table.assign(value=6 - table["value"])).labels

    assert labels.between(1, 5).all()
    assert reversed_labels.tolist() == pytest.approx((6 - labels).tolist())
