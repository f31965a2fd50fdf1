"""The accuracy with which a study's labels can be predicted from its items' lemmas and stored
syntax.

The model is the ridge regression of `crowdsem model`, and needs neither a corpus nor PyTorch. It is
fitted on train, its penalties are tuned on dev, and it is scored on test.
"""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from analysis.features import parse_pos_tag
from analysis.features.lexicons import Lexicons
from analysis.features.matrix import get_strings
from analysis.papers import DataSplit, format_names, split_items
from analysis.papers.correlations import by_property
from analysis.prediction.examples import MIN_DEV_LABELS
from analysis.prediction.inputs import InputLayout, build_sparse_blocks
from analysis.prediction.network import fit_ridge, tune_ridge
from analysis.prediction.predictor import LabelScaler, build_dataset, restore_labels
from analysis.prediction.scores import Scores
from analysis.sections import Section, Table, format_value
from analysis.solvers import FloatArray
from protocols.errors import InputError
lazy from analysis.papers.figures import draw_predictions

MIN_LABEL_COUNTS = {"train": 50, "dev": MIN_DEV_LABELS, "test": 20}
"""The number of labels that a property needs in each split."""
MAX_PLOTTED_PROPERTIES = 30

_FIGURE_CAPTION = (
    "Ridge regression predicts each label from the item's lemmas and syntax. It is fitted on train "
    "and its penalties are tuned on dev. ρ is Pearson's correlation, R1 is the relative reduction "
    "in absolute error from always predicting the median, and wR1 is the mean R1, weighted by the "
    "error of that baseline (Govindarajan et al. 2019). For the full predictor, which also uses a "
    "sentence encoder, export the labels and run crowdsem model train with the corpus."
)


@dataclass(frozen=True)
class Predictability:
    """The predictions and scores on the test split."""

    scores: Scores
    labels: FloatArray
    predictions: FloatArray
    """The predicted labels: a matrix of the test items by the properties, in the shape of
    `labels`.
    """
    tags: list[str]
    """The POS tag of each test item."""
    split: DataSplit
    excluded_properties: list[str]
    """The properties with fewer labels than MIN_LABEL_COUNTS."""


def can_predict_labels(labels: pd.DataFrame, items: pd.DataFrame) -> bool:
    """Return whether `evaluate_predictability` accepts `labels` and `items`."""
    try:
        _prepare_data(labels, items, seed=0)
    except InputError:
        return False
    return True


def evaluate_predictability(
    labels: pd.DataFrame, items: pd.DataFrame, seed: int = 0
) -> Predictability:
    """Fit and score a predictor of the column `label` of `labels`. `items` is indexed by id.

    The column `pooled` is not used, because it is computed from the same features. Raises
    InputError if there are too few labels or no shared features.

    `seed` is passed to `split_items`.
    """
    label_matrix, split, layout = _prepare_data(labels, items, seed)
    property_names, targets, blocks = list(label_matrix.columns), {}, {}
    item_ids = {name: split.assignment.index[split.assignment == name] for name in MIN_LABEL_COUNTS}
    for split_name, row_ids in item_ids.items():
        targets[split_name] = label_matrix.loc[row_ids].to_numpy(float)
        raw_blocks = build_sparse_blocks(items.loc[row_ids], Lexicons())
        blocks[split_name] = layout.transform_blocks(raw_blocks)
    scalers = tuple(map(LabelScaler.from_labels, property_names, targets["train"].T, strict=True))
    train, dev = (
        build_dataset(scalers, targets[fit_split], blocks[fit_split])
        for fit_split in ("train", "dev")
    )
    with threadpool_limits(1):
        ridge, _ = tune_ridge(train, dev, fit_ridge(train))
    ridge = ridge.scale_outputs(dev.fit_output_scale(ridge(dev.blocks)))
    predictions = restore_labels(scalers, ridge(blocks["test"]).astype(np.float64))
    scores = Scores.from_predictions(property_names, targets["test"], predictions)
    test_syntax = get_strings(items.loc[item_ids["test"]], "syntax")
    tags = [parse_pos_tag(syntax) or "unparsed" for syntax in test_syntax]
    excluded_properties = [
        name for name in labels["property"].unique() if name not in property_names
    ]
    return Predictability(scores, targets["test"], predictions, tags, split, excluded_properties)


def _prepare_data(
    labels: pd.DataFrame, items: pd.DataFrame, seed: int
) -> tuple[pd.DataFrame, DataSplit, InputLayout]:
    """Return the usable `labels` by item and property, the split of `items`, and the layout.

    `seed` is passed to `split_items`.
    """
    label_matrix = by_property(labels).dropna(how="all")
    feature_cells = zip(get_strings(items, "lemma"), get_strings(items, "syntax"), strict=True)
    has_features = np.array(list(map(any, feature_cells)), bool)
    items = items[has_features & items.index.isin(label_matrix.index)]
    if items.empty:
        raise InputError("no labelled item has a lemma or a parse to predict from")
    split = split_items(items, seed)
    for split_name, min_count in MIN_LABEL_COUNTS.items():
        label_counts = label_matrix.loc[items.index[split.assignment == split_name]].count()
        label_matrix = label_matrix.loc[:, label_counts >= min_count]
    if label_matrix.empty:
        requirements = ", ".join(f"{count} in {name}" for name, count in MIN_LABEL_COUNTS.items())
        raise InputError(f"no property has enough labels to predict: it needs {requirements}")
    train_items = items[split.assignment == "train"]
    layout = InputLayout.from_blocks(build_sparse_blocks(train_items, Lexicons()))
    if not layout.columns:
        raise InputError("no two items of train share a lemma or any syntax")
    return label_matrix, split, layout


def build_prediction_section(predictability: Predictability) -> Section:
    """Return the report section for `predictability`, from `evaluate_predictability`."""
    scores, max_panels = predictability.scores, MAX_PLOTTED_PROPERTIES
    summary = (
        f"On test, the mean ρ is {format_value(scores.mean_rho)} and wR1 is "
        f"{format_value(scores.weighted_r1)}. {predictability.split.format_summary()}"
    )
    if excluded_names := format_names(predictability.excluded_properties):
        summary += f" Excluded for having too few labels: {excluded_names}."
    headings = {"property": "Property", "items": "Items", "rho": "ρ", "r1": "R1"}
    score_rows = map(attrgetter("name", "item_count", "rho", "r1"), scores.properties)
    frame = pd.DataFrame(list(score_rows), columns=list(headings))
    table = Table.from_frame("prediction-scores", "Scores on test", frame, headings)
    note = f"The first {max_panels} properties." if len(frame) > max_panels else ""
    plot_data = predictability.labels, predictability.predictions, predictability.tags
    figures = (draw_predictions(scores.properties[:max_panels], *plot_data, note),)
    return Section(
        "prediction", "Predicting the labels", (summary, _FIGURE_CAPTION), (table,), figures
    )
