import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy.optimize import minimize

from analysis.aggregation.normalized import compute_normalized_labels
from analysis.simulation import Crowd, Traits, simulate
from tests.analysis.crowds import (
    add_ridits,
    draw_study,
    draw_tiny_table,
    parse_judgments,
    shuffle_and_rename,
    simulate_binary,
)
from tests.reproduce.labels import compute_label_correlations


def compute_item_labels(table):
    return compute_normalized_labels(table).set_index("item")["label"].sort_index()


def test_labels_match_a_general_quadratic_program_solver():
    table = add_ridits(simulate(8, ["p", "q"], Crowd(4, 3, hit_size=2))).iloc[3:]
    table["label"] = table["item"] + table["property"]
    table["interaction"] = table["annotator"] + table["property"]
    penalty_by_effect = {"property": 0.01, "label": 1, "annotator": 100, "interaction": 100}
    design_blocks = [
        pd.get_dummies(table[effect_name], dtype=float) for effect_name in penalty_by_effect
    ]
    design_matrix = np.hstack(design_blocks)
    column_penalties = np.repeat(
        list(penalty_by_effect.values()), [block.shape[1] for block in design_blocks]
    )
    row_count, effect_count = design_matrix.shape
    constraint_matrix = np.hstack(
        [design_matrix * (2 * table[["value"]].to_numpy() - 1), np.eye(row_count)]
    )
    margins = table["ridit"].to_numpy()
    solution = minimize(
        lambda variables: (
            variables[effect_count:].sum() + column_penalties @ variables[:effect_count] ** 2 / 2
        ),
        np.zeros(effect_count + row_count),
        jac=lambda variables: np.append(
            column_penalties * variables[:effect_count], np.ones(row_count)
        ),
        bounds=[(None, None)] * effect_count + [(0, None)] * row_count,
        constraints={
            "type": "ineq",
            "fun": lambda variables: constraint_matrix @ variables - margins,
            "jac": lambda _: constraint_matrix,
        },
        method="SLSQP",
        options={"ftol": 1e-13, "maxiter": 1000},
    ).x
    expected_labels = design_matrix @ (solution[:effect_count] * (column_penalties < 100))

    labels = table[["item", "property"]].merge(compute_normalized_labels(table), how="left")

    assert labels["label"].tolist() == pytest.approx(expected_labels, abs=1e-4)


def test_a_response_with_higher_confidence_has_more_weight():
    table = parse_judgments("1100", "..11").assign(ridit=[0.9, 0.2, 0.9, 0.1, 0.1, 0.9])

    first_label, second_label, third_label, fourth_label = compute_item_labels(table)

    assert first_label > second_label > 0
    assert third_label < fourth_label


def test_without_confidence_every_margin_is_one_half():
    table = simulate_binary(30)

    assert compute_item_labels(table.drop(columns="ridit")).equals(
        compute_item_labels(table.assign(ridit=0.5))
    )


def test_true_from_an_annotator_biased_toward_true_gives_a_lower_label():
    labels = compute_item_labels(parse_judgments("1" * 200, "." * 200 + "10000" * 40))

    assert labels["item 0"] < labels["item 200"]


def test_labels_correlate_with_true_values_more_than_votes_do():
    table = simulate_binary(600, Crowd(10, 1), Traits(sd_annotator=1.5))
    item_means = table.groupby("item")[["truth", "value"]].mean()

    assert compute_item_labels(table).corr(item_means["truth"]) > item_means["value"].corr(
        item_means["truth"]
    )


@given(draw_study())
def test_labels_are_invariant_to_row_order_and_names(table):
    renamed_table, new_item_ids = shuffle_and_rename(table, 0)
    labels = compute_item_labels(table).rename(new_item_ids).sort_index()

    assert compute_item_labels(renamed_table).tolist() == pytest.approx(labels.tolist(), abs=1e-5)


@given(draw_tiny_table())
def test_swapping_true_and_false_negates_the_labels(table):
    labels, swapped_labels = (
        compute_item_labels(table),
        compute_item_labels(table.assign(value=1 - table["value"])),
    )

    assert len(labels) == table["item"].nunique()
    assert swapped_labels.tolist() == pytest.approx((-labels).tolist(), abs=1e-5)


def test_labels_correlate_with_the_released_ones(data_directory):
    assert (
        np.mean([correlation for *_, correlation in compute_label_correlations(data_directory)])
        >= 0.80
    )
