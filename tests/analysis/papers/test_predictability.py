import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from analysis.papers import split_items
from analysis.papers.predictability import (
    build_prediction_section,
    can_predict_labels,
    evaluate_predictability,
)
from protocols.errors import InputError


def simulate_labels(item_count=3_000):
    """Return a label table and an item table for `item_count` items.

    The property `kind` depends on the lemma, and `abstract` on the part of speech.
    """
    rng = np.random.default_rng(0)
    lemma_indices, pronoun_indicators = (
        rng.integers(30, size=item_count),
        rng.integers(2, size=item_count),
    )
    items = pd.DataFrame(
        {
            "sentence": [f"s{index // 2}" for index in range(item_count)],
            "lemma": [f"word{index}" for index in lemma_indices],
            "syntax": [
                f"word={('NOUN', 'PRON')[index]} word=Number:Sing" for index in pronoun_indicators
            ],
        },
        pd.Index([f"i{index}" for index in range(item_count)], name="item"),
    )
    effects_by_property = {
        "kind": rng.normal(size=30)[lemma_indices],
        "abstract": 2.0 * pronoun_indicators,
    }
    labels = pd.DataFrame(effects_by_property, items.index) + rng.normal(0, 0.3, (item_count, 2))
    return labels.reset_index().melt("item", var_name="property", value_name="label"), items


def test_simulated_effects_of_lemma_and_syntax_are_recovered():
    evaluation = evaluate_predictability(*simulate_labels())

    assert [score.name for score in evaluation.scores.properties] == ["kind", "abstract"]
    assert all(score.rho > 0.9 and score.r1 > 0.5 for score in evaluation.scores.properties)
    assert evaluation.split.sizes == {"train": 2_400, "dev": 300, "test": 300}
    assert set(evaluation.tags) == {"NOUN", "PRON"}


def test_shuffled_labels_are_not_predicted():
    labels, items = simulate_labels()
    labels["label"] = np.random.default_rng(1).permutation(labels["label"])

    evaluation = evaluate_predictability(labels, items)

    for score, test_labels in zip(evaluation.scores.properties, evaluation.labels.T, strict=True):
        assert abs(score.rho) < 0.15
        # Ridge predicts the mean, whose absolute error exceeds the median's, so R1 is below 0.
        assert score.mae == pytest.approx(np.abs(test_labels - test_labels.mean()).mean(), rel=0.03)


def test_test_split_labels_do_not_affect_predictions():
    labels, items = simulate_labels(400)
    item_splits = split_items(items, seed=0).assignment
    assert (item_splits.groupby(items["sentence"]).nunique() == 1).all()
    is_test = labels["item"].map(item_splits) == "test"
    altered_labels = labels.assign(label=labels["label"].mask(is_test, -5 * labels["label"]))

    original_result, altered_result = (
        evaluate_predictability(labels, items),
        evaluate_predictability(altered_labels, items),
    )

    assert np.array_equal(original_result.predictions, altered_result.predictions)
    assert altered_result.scores.mean_rho == pytest.approx(-original_result.scores.mean_rho)


def test_a_pair_has_the_pos_tag_of_its_argument():
    labels, items = simulate_labels(400)
    items["syntax"] = "word=VERB word=VBD argument.word=PROPN argument.word=NNP"

    assert set(evaluate_predictability(labels, items).tags) == {"PROPN"}


def test_a_property_with_too_few_labels_is_reported_and_excluded():
    labels, items = simulate_labels(400)

    section = build_prediction_section(evaluate_predictability(labels.head(430), items))

    assert [row[:2] for row in section.tables[0].rows] == [("kind", 40)]
    assert "too few labels: abstract." in section.paragraphs[0]


@pytest.mark.parametrize(
    ("transform_items", "expected_message"),
    [
        (lambda items: items.head(1), "enough labels"),
        (lambda items: items.head(150), "enough labels"),
        (lambda items: items.assign(lemma="", syntax=""), "lemma or a parse"),
        (lambda items: items.assign(lemma=items.index, syntax=""), "share a lemma"),
    ],
)
def test_too_few_items_or_features_raise_input_error(transform_items, expected_message):
    labels, items = simulate_labels(400)

    assert can_predict_labels(labels, items)
    assert not can_predict_labels(labels, transform_items(items))
    with pytest.raises(InputError, match=expected_message):
        evaluate_predictability(labels, transform_items(items))


def test_the_prediction_section_does_not_import_pytorch(pytestconfig):
    python_source = (
        "import sys\n"
        f"from {__name__} import *\n"
        "assert build_prediction_section(evaluate_predictability(*simulate_labels(400))).figures\n"
        "assert not {'torch', 'transformers', 'safetensors'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", python_source], check=True, cwd=pytestconfig.rootpath)
