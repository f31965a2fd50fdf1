import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.aggregation.pooled import compute_pooled_labels
from analysis.features.lexicons import Lexicons
from analysis.simulation import Crowd, Traits, assign_items
from tests.analysis.crowds import (
    draw_study,
    draw_tiny_table,
    parse_judgments,
    shuffle_and_rename,
    simulate_binary,
    simulate_ratings,
)


def compute_labels(table, items=None, binary=True, **options):
    return compute_pooled_labels(table, items, binary=binary, **options).set_index("item")


def simulate_lemma_effects(
    sd_lemma, sd_item, redundancy=1, item_count=1500, lemma_count=60, binary=True
):
    """Return judgments, and `item_count` items whose `truth` is a lemma effect plus an item effect.

    The effects have the standard deviations `sd_lemma` and `sd_item`, and there are `lemma_count`
    lemmas. Each item has `redundancy` judgments: 0 or 1 if `binary`, otherwise ratings from 1 to 5.
    """
    rng = np.random.default_rng(0)
    judgments = assign_items(item_count, Crowd(20, redundancy))
    item_indices, item_ids = pd.factorize(judgments["item"])
    lemma_indices = rng.integers(lemma_count, size=item_count)
    true_values = rng.normal(0, sd_lemma, lemma_count)[lemma_indices] + rng.normal(
        0, sd_item, item_count
    )
    annotator_biases = rng.normal(0, 0.8, 20)[pd.factorize(judgments["annotator"])[0]]
    latent_values = true_values[item_indices] + annotator_biases + rng.logistic(size=len(judgments))
    response_values = (
        latent_values > 0 if binary else np.clip(np.round(3 + latent_values / 2), 1, 5)
    )
    items = pd.DataFrame(
        {"lemma": [f"w{index}" for index in lemma_indices], "truth": true_values}, item_ids
    )
    return judgments.assign(property="p", value=response_values.astype(float)), items


def correlate_with_truth(labels, items):
    return labels["pooled"].corr(items["truth"])


def build_items(table):
    item_ids = table["item"].unique()
    lemma_column = [f"w{index % 7}" for index in range(len(item_ids))]
    syntax_column = [
        f"word={index % 2} link={index % 3} marker={index % 11}" for index in range(len(item_ids))
    ]
    return pd.DataFrame({"item": item_ids, "lemma": lemma_column, "syntax": syntax_column})


@pytest.mark.parametrize("binary", [True, False])
def test_pooling_over_lemmas_improves_accuracy(binary):
    table, items = simulate_lemma_effects(sd_lemma=1.5, sd_item=0.5, binary=binary)

    labels_without_lemmas, labels_with_lemmas = (
        compute_labels(table, None, binary),
        compute_labels(table, items, binary),
    )

    assert correlate_with_truth(labels_without_lemmas, items) < 0.7
    assert correlate_with_truth(labels_with_lemmas, items) > 0.85


def test_uninformative_lemmas_do_not_reduce_accuracy():
    table, items = simulate_lemma_effects(sd_lemma=0, sd_item=1.5, redundancy=3)

    assert (
        correlate_with_truth(compute_labels(table, items), items)
        > correlate_with_truth(compute_labels(table), items) - 0.01
    )


def test_syntax_and_lexicons_pool_where_no_lemma_repeats():
    table, items = simulate_lemma_effects(sd_lemma=1.5, sd_item=0.5)
    unique_lemma_items = items.assign(lemma=items.index)
    lexicon_classes = {"kinds": {item: [lemma] for item, lemma in items["lemma"].items()}}
    lexicon_scores = {"size": items["truth"].to_dict()}

    assert correlate_with_truth(compute_labels(table, unique_lemma_items), items) < 0.7
    assert (
        correlate_with_truth(
            compute_labels(table, unique_lemma_items.assign(syntax="word=" + items["lemma"])), items
        )
        > 0.85
    )
    assert (
        correlate_with_truth(
            compute_labels(table, unique_lemma_items, lexicons=Lexicons(classes=lexicon_classes)),
            items,
        )
        > 0.85
    )
    assert (
        correlate_with_truth(
            compute_labels(table, unique_lemma_items, lexicons=Lexicons(scores=lexicon_scores)),
            items,
        )
        > 0.95
    )


@pytest.mark.parametrize("redundancy", [3, 10])
def test_labels_are_calibrated_log_odds_with_nominal_interval_coverage(redundancy):
    table, items = simulate_lemma_effects(sd_lemma=1, sd_item=1, redundancy=redundancy)

    labels = compute_labels(table, items).join(items)

    is_covered = (labels["pooled"] - labels["truth"]).abs() < 1.96 * labels["pooled_sd"]
    assert 0.9 < is_covered.mean() < 0.98
    assert np.polyfit(labels["pooled"], labels["truth"], 1)[0] == pytest.approx(1, abs=0.15)


def test_posterior_sd_decreases_with_judgment_count_and_lemma_frequency():
    table, items = simulate_lemma_effects(sd_lemma=1, sd_item=1, redundancy=5)
    single_judgment_items = items.index[:300]
    table = table[~(table["item"].isin(single_judgment_items) & table.duplicated("item"))]
    items.loc[single_judgment_items[:100], "lemma"] = single_judgment_items[:100]

    posterior_sd = compute_labels(table, items)["pooled_sd"]

    assert (
        posterior_sd[single_judgment_items[:100]].mean()
        > posterior_sd[single_judgment_items[100:]].mean()
        > posterior_sd.drop(single_judgment_items).mean()
    )


def test_a_random_annotator_has_low_influence():
    table = simulate_binary(600, Crowd(4, 4), Traits(0, 0.3, 2.5)).drop(columns="ridit")
    is_random_annotator = table["annotator"] == "simulated-1"
    table.loc[is_random_annotator, "value"] = np.random.default_rng(0).integers(
        2, size=is_random_annotator.sum()
    )

    response_matrix = table.pivot(index="item", columns="annotator", values="value")
    labels = compute_labels(table)["pooled"][response_matrix.index]
    annotator_weights = np.linalg.lstsq(response_matrix.assign(constant=1), labels)[0]

    assert annotator_weights[0] < annotator_weights[1:4].min() / 3


def test_a_response_with_higher_confidence_has_more_weight():
    labels = compute_labels(parse_judgments("1100").assign(ridit=[0.9, 0.1, 0.1, 0.9]))["pooled"]

    assert labels["item 0"] > labels["item 1"] > 0 > labels["item 2"] > labels["item 3"]


@given(draw_study(), st.integers(0, 99))
def test_labels_are_invariant_to_row_order_and_names(table, seed):
    items = build_items(table)
    renamed_table, new_item_ids = shuffle_and_rename(table, seed)
    renamed_items = items.assign(item=items["item"].map(new_item_ids)).iloc[::-1]

    expected_labels = compute_labels(table, items)

    pd.testing.assert_frame_equal(
        compute_labels(table.iloc[::-1], items), expected_labels, check_exact=True
    )
    pd.testing.assert_frame_equal(
        compute_labels(renamed_table, renamed_items),
        expected_labels.rename(new_item_ids),
        atol=1e-6,
        check_like=True,
    )


@given(draw_study())
def test_swapping_true_and_false_negates_the_labels(table):
    labels = compute_labels(table, build_items(table))

    swapped_labels = compute_labels(table.assign(value=1 - table["value"]), build_items(table))

    pd.testing.assert_frame_equal(
        swapped_labels, labels.assign(pooled=-labels["pooled"]), atol=1e-9
    )


def test_numeric_labels_are_equivariant_to_affine_rescaling():
    table = simulate_ratings()
    labels = compute_labels(table, build_items(table), binary=False)

    rescaled_labels = compute_labels(
        table.assign(value=60 - 10 * table["value"]), build_items(table), binary=False
    )

    np.testing.assert_allclose(rescaled_labels["pooled"], 60 - 10 * labels["pooled"], atol=1e-6)
    np.testing.assert_allclose(rescaled_labels["pooled_sd"], 10 * labels["pooled_sd"], atol=1e-6)


def test_decimal_values_are_pooled_like_integer_ratings():
    table = simulate_ratings()
    expected_labels = compute_labels(table, binary=False)["pooled"] / 8

    labels = compute_labels(table.assign(value=table["value"] / 8), binary=False)

    np.testing.assert_allclose(labels["pooled"], expected_labels, atol=1e-9)


def test_properties_are_fitted_independently():
    property_p_table, property_q_table = (
        simulate_binary(60),
        simulate_binary(90, seed=1).assign(property="q"),
    )
    items = build_items(property_q_table)

    joint_labels = compute_labels(pd.concat([property_q_table, property_p_table]), items)

    pd.testing.assert_frame_equal(
        joint_labels[joint_labels["property"] == "p"],
        compute_labels(property_p_table, items),
        atol=1e-6,
    )


@given(draw_tiny_table(), st.booleans())
def test_arbitrary_binary_responses_give_bounded_labels(table, with_features):
    labels = compute_labels(table, build_items(table) if with_features else None)

    assert sorted(labels.index) == sorted(table["item"].unique())
    assert (labels["pooled"].abs() < 8).all()
    assert labels["pooled_sd"].between(0.1, 6).all()


@given(draw_tiny_table("12345"))
def test_arbitrary_ratings_give_labels_within_their_range(table):
    labels = compute_labels(table, build_items(table), binary=False)

    assert labels["pooled"].between(table["value"].min(), table["value"].max()).all()
    assert (labels["pooled_sd"] > 0).all() or table["value"].nunique() == 1


def test_constant_responses_give_finite_labels():
    assert compute_labels(parse_judgments("1111", "1111"))["pooled"].between(1, 6).all()
    constant_labels = compute_labels(parse_judgments("444", "444"), binary=False)
    assert (constant_labels["pooled"] == 4).all()
    assert constant_labels["pooled_sd"].isna().all()


def test_rows_without_a_value_are_ignored():
    table = parse_judgments("153", "243")
    table.loc[table["item"] == "item 2", "value"] = np.nan

    assert list(compute_labels(table, binary=False).index) == ["item 0", "item 1"]
