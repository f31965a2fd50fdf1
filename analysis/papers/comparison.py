"""The accuracy with which graded labels predict a categorical scheme, estimated by nested
cross-validation.

Govindarajan, Van Durme and White (2019), section 5.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.metrics import cohen_kappa_score, precision_recall_fscore_support
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from analysis.papers import format_names
from analysis.papers.categories import MIN_CATEGORY_SIZE, CategoryDataset
from analysis.sections import Section, Table, format_count, format_value
from protocols.errors import InputError
lazy from analysis.papers.figures import draw_category_means

type Fold = tuple[np.ndarray, np.ndarray]
"""The row indices of the training set and of the test set."""

OUTER_FOLD_COUNT, INNER_FOLD_COUNT = MIN_CATEGORY_SIZE, 5
C_GRID, GAMMA_GRID = (1, 10, 100, 1000), (1e-2, 1e-3, 1e-4, 1e-5)
# The training time of a support vector machine is quadratic in the number of items.
MAX_SEARCH_ITEMS = 1_000
MAX_ITEMS, MAX_CATEGORIES = 10_000, 30


@dataclass(frozen=True)
class Comparison:
    """The cross-validated scores of the classifier."""

    scores: pd.DataFrame
    """The columns category, items, precision, recall, f and kappa: one category versus the rest."""
    accuracy: float
    kappa: float
    majority_accuracy: float
    """The accuracy of always predicting the largest category."""


def compare(dataset: CategoryDataset, *, seed: int = 0) -> Comparison:
    """Predict each item's category from its labels with an RBF support vector classifier.

    C and γ are chosen by cross-validation within each outer fold, and `seed` seeds the folds.
    Raises InputError if `dataset` exceeds MAX_ITEMS or MAX_CATEGORIES.
    """
    y, category_names = pd.factorize(dataset.categories, sort=True)
    size_limits = {
        "items": (len(y), MAX_ITEMS),
        "categories": (len(category_names), MAX_CATEGORIES),
    }
    for noun, (actual_count, max_count) in size_limits.items():
        if actual_count > max_count:
            raise InputError(
                f"there are {actual_count:,} {noun} to compare, and the limit is {max_count:,}"
            )
    x = dataset.labels.to_numpy(float)
    row_order = np.lexsort([y, *x.T])  # The folds must not depend on the order of rows or on ids.
    x, y = x[row_order], y[row_order]
    folds, predictions = _split_folds(y, OUTER_FOLD_COUNT, seed), np.empty_like(y)
    with ThreadPoolExecutor(os.cpu_count()) as executor:  # libsvm releases the GIL.
        fold_results = executor.map(partial(_predict_fold, x, y, seed), folds)
        for (_, test_rows), fold_predictions in zip(folds, fold_results, strict=True):
            predictions[test_rows] = fold_predictions
    metrics = precision_recall_fscore_support(y, predictions, average=None, zero_division=0)
    precision, recall, f1, support = metrics
    kappas = [cohen_kappa_score(y == i, predictions == i) for i in range(len(category_names))]
    scores = {"precision": precision, "recall": recall, "f": f1, "kappa": kappas}
    return Comparison(
        pd.DataFrame({"category": category_names, "items": support.astype(int), **scores}),
        accuracy=float(np.mean(y == predictions)),
        kappa=float(cohen_kappa_score(y, predictions)),
        majority_accuracy=float(support.max() / len(y)),
    )


def _split_folds(y: np.ndarray, fold_count: int, seed: int) -> list[Fold]:
    return list(StratifiedKFold(fold_count, shuffle=True, random_state=seed).split(y, y))


def _predict_fold(x: np.ndarray, y: np.ndarray, seed: int, fold: Fold) -> np.ndarray:
    """Tune and fit a classifier on the training rows of `fold`, and predict its test rows.

    `x` is the feature matrix, and `y` holds the category codes. `seed` seeds the search sample and
    the inner folds.
    """
    train_rows, _ = fold
    # Standardization lets one grid of γ serve both log-odds and ratings.
    x = StandardScaler().fit(x[train_rows]).transform(x)
    search_rows = train_rows[_sample_search_rows(y[train_rows], seed)]
    sample_folds = _split_folds(y[search_rows], INNER_FOLD_COUNT, seed)
    inner_folds = [(search_rows[train], search_rows[test]) for train, test in sample_folds]

    def predict_rows(parameters: tuple[float, float], fold: Fold) -> np.ndarray:
        (c, gamma), (train, test) = parameters, fold
        classifier = SVC(C=c, gamma=gamma, random_state=seed).fit(x[train], y[train])
        return np.asarray(classifier.predict(x[test]))

    def count_correct(parameters: tuple[float, float]) -> int:
        return sum(
            int((predict_rows(parameters, inner_fold) == y[inner_fold[1]]).sum())
            for inner_fold in inner_folds
        )

    with config_context(assume_finite=True, skip_parameter_validation=True):
        return predict_rows(max(product(C_GRID, GAMMA_GRID), key=count_correct), fold)


def _sample_search_rows(y: np.ndarray, seed: int) -> np.ndarray:
    """Return about MAX_SEARCH_ITEMS indices of `y`, stratified, with each category in each fold.

    `seed` seeds the sampling.
    """
    sample_rate, rng = min(1.0, MAX_SEARCH_ITEMS / len(y)), np.random.default_rng(seed)
    strata = (rng.permutation(np.flatnonzero(y == class_index)) for class_index in np.unique(y))
    samples = [rows[: max(INNER_FOLD_COUNT, round(sample_rate * len(rows)))] for rows in strata]
    return np.concatenate(samples)


def build_comparison_section(dataset: CategoryDataset, comparison: Comparison) -> Section:
    """Return the report section for `comparison`, the result of `compare(dataset)`."""
    count_text = format_count(len(dataset.categories), "item")
    summary = (
        f"The labels predict the category of {comparison.accuracy:.0%} of {count_text} (Cohen's "
        f"κ = {format_value(comparison.kappa)}). "
        f"The majority baseline is {comparison.majority_accuracy:.0%}."
    )
    if unlabeled_count := dataset.unlabeled_count:
        summary += f" Excluded for lack of a label: {format_count(unlabeled_count, 'item')}."
    if rare_names := format_names(dataset.rare_categories):
        summary += f" Excluded for having fewer than {MIN_CATEGORY_SIZE} items: {rare_names}."
    method_text = (
        "An RBF support vector classifier is scored by 10-fold cross-validation, with its cost and "
        "bandwidth chosen by 5-fold cross-validation inside each fold (Govindarajan et al. 2019)."
    )
    headings = {name: name.capitalize() for name in comparison.scores.columns} | {"kappa": "κ"}
    title = "Each category against the others"
    tables = (Table.from_frame("category-scores", title, comparison.scores, headings),)
    figures = (draw_category_means(dataset.labels, dataset.categories),)
    title = "Comparison with categories"
    return Section("categories", title, (summary, method_text), tables, figures)
