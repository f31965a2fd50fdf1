import numpy as np
import pandas as pd
import pytest

from analysis.papers import comparison
from analysis.papers.categories import CategoryDataset, categorize, read_categories
from analysis.papers.comparison import compare
from protocols.errors import InputError
from tests.analysis.papers.studies import simulate_categories


@pytest.fixture
def read_table_text(tmp_path):
    def write_and_read_categories(csv_text):
        (tmp_path / "categories.csv").write_text(csv_text, "utf-8")
        return read_categories(tmp_path / "categories.csv")

    return write_and_read_categories


@pytest.fixture
def small_grid(monkeypatch):
    monkeypatch.setattr(comparison, "C_GRID", (10,))
    monkeypatch.setattr(comparison, "GAMMA_GRID", (1e-2,))


def test_simulated_categories_are_recovered_from_two_studies():
    comparison_result = compare(categorize(*simulate_categories()))

    # Each of two bits is misclassified with probability Φ(−2), so the best accuracy is 95.5%.
    assert comparison_result.accuracy > 0.88
    assert (comparison_result.scores[["precision", "recall", "f", "kappa"]] > 0.75).all(axis=None)
    assert comparison_result.scores["items"].tolist() == [30] * 4
    assert comparison_result.majority_accuracy == 0.25


def test_shuffled_categories_are_at_chance():
    labels_by_study, categories = simulate_categories(200)
    categories[:] = np.random.default_rng(0).permutation(categories.to_numpy())

    comparison_result = compare(categorize(labels_by_study, categories))

    assert abs(comparison_result.kappa) < 0.12  # Three standard errors.
    assert comparison_result.accuracy == pytest.approx(0.25, abs=0.09)


def test_one_study_alone_gives_half_accuracy(small_grid):
    labels_by_study, categories = simulate_categories(200)

    comparison_result = compare(categorize({"nouns": labels_by_study["nouns"]}, categories))

    assert comparison_result.accuracy == pytest.approx(0.5, abs=0.12)


def test_scores_are_invariant_to_row_order_and_ids(small_grid):
    dataset = categorize(*simulate_categories(80, effect_size=0.7))
    permutation = np.random.default_rng(0).permutation(80)
    shuffled_labels, shuffled_categories = (
        dataset_table.iloc[permutation].reset_index(drop=True)
        for dataset_table in (dataset.labels, dataset.categories)
    )

    assert compare(CategoryDataset(shuffled_labels, shuffled_categories, 0, ())).scores.equals(
        compare(dataset).scores
    )


def test_a_sampled_search_keeps_the_smallest_category_in_every_fold(small_grid, monkeypatch):
    monkeypatch.setattr(comparison, "MAX_SEARCH_ITEMS", 20)
    labels_by_study, categories = simulate_categories(200, effect_size=3)
    categories = pd.concat(
        [categories[categories == "event"], categories[categories == "generic"][:10]]
    )

    assert compare(categorize(labels_by_study, categories)).scores["recall"].min() >= 0.9


def test_exceeding_the_item_limit_raises_input_error(monkeypatch):
    monkeypatch.setattr(comparison, "MAX_ITEMS", 100)

    with pytest.raises(InputError, match="120 items to compare, and the limit is 100"):
        compare(categorize(*simulate_categories()))


def test_categorize_renames_shared_properties_and_counts_excluded_items():
    labels_by_study, categories = simulate_categories()
    labels_by_study["verbs"] = labels_by_study["verbs"].query("item != 'clause 0'")
    categories["clause 1"], categories["unseen"] = "odd", "event"

    dataset = categorize(labels_by_study, categories)

    assert list(dataset.labels) == ["particular (nouns)", "kind", "particular (verbs)", "dynamic"]
    assert (len(dataset.labels), dataset.unlabeled_count, dataset.rare_categories) == (
        118,
        2,
        ("odd",),
    )


def test_too_few_matching_items_raise_input_error():
    labels_by_study, categories = simulate_categories()

    with pytest.raises(InputError, match="look like 'xclause 0', and those like 'clause 0'"):
        categorize(labels_by_study, categories.add_prefix("x"))
    with pytest.raises(InputError, match=r"two categories with 10 or more .* 'event' has 5"):
        categorize(labels_by_study, categories[:20])


def test_read_categories_normalizes_spellings_and_skips_missing_values(read_table_text):
    categories = read_table_text(
        "Item;Category\n007;State\nb ; state\nc;State\nc;STATE\nd;\ne;NA\nf;None\n"
    )

    assert categories.to_dict() == {"007": "State", "b": "State", "c": "State", "f": "None"}


@pytest.mark.parametrize(
    ("csv_text", "expected_message"),
    [
        ("item,class\na,state\n", "no column is named category"),
        ("item,category\na,\n", "no row has a category"),
        ("item,category\n,state\n", "line 2: item is empty"),
        ("item,category\na,state\na,event\n", "line 3: item is 'a', which an earlier row puts"),
    ],
)
def test_an_invalid_category_table_raises_input_error(read_table_text, csv_text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_table_text(csv_text)
