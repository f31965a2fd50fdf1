"""Proto-role labeling: predicting an argument's ratings. Reisinger et al. (2015), section 6.

A labeler is one L2-regularized log-linear classifier for each property, whose classes are the
collapsed ratings and N/A. It is fitted on train, its penalty is tuned on dev, and it is scored on
dev and test. No feature depends on the ratings of any argument.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.preprocessing import normalize

from analysis import papers
from analysis.features import normalize_token
from analysis.features.lexicons import Lexicons
from analysis.features.matrix import FeatureMatrix, build_item_features, build_lexicon_features
from analysis.measures import Scales
from analysis.prediction.embeddings import read_static_vectors
from analysis.sections import Section, Table, format_value
from analysis.solvers import build_indicators
from protocols.errors import InputError
from protocols.files import FilePath, quote_value

type _Datasets = dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]
"""By property and split: each judgment's row in the feature matrix, and its class."""

INVERSE_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)
"""The candidate inverse penalties. A labeler uses one value for all properties, because the dev
split is too small to tune a value per property.
"""
MIN_LABELER_ITEMS = 50

_NOT_APPLICABLE_CLASS = -9999  # Outside the range of any ordinal scale.
# Feature crosses, in the notation of R formulas: `a:b` is the interaction of attributes a and b.
_PARSE_CROSSES = (
    "function:side + distance + distance:function + length:function + frame:function"
    " + is_initial:function + lemma:side + lemma:function:frame"
)
_PROPBANK_CROSSES = (
    "arg + arg:function + arg:function:arg_frame + arg:distance + arg:lemma + roleset + roleset:arg"
)
_LABELER_DESCRIPTIONS = {
    "Null": "predicts the most frequent class",
    "Pos": "uses the argument's offset from the verb",
    "Full": "adds a vector for the verb",
    "Crossed": "crosses the verb and its classes with the argument's function and position",
    "Crossed + PropBank": "also uses the verb's sense and the argument's PropBank label",
}


@dataclass(frozen=True)
class LabelerResults:
    """The scores and the tuned settings of all labelers."""

    accuracy: pd.DataFrame
    """The columns labeler, property, dev and test. Accuracies are percentages of judgments."""
    inverse_penalties: dict[str, float]
    split: papers.DataSplit


def can_train_labelers(responses: pd.DataFrame, scales: Scales) -> bool:
    """Return whether `responses` has ordinal ratings of at least MIN_LABELER_ITEMS arguments.

    `scales` determines which properties are ordinal.
    """
    return (
        papers.has_grammatical_functions(responses)
        and bool(papers.select_ordinal_scales(responses, scales))
        and responses["item"].nunique() >= MIN_LABELER_ITEMS
    )


def label_protoroles(
    responses: pd.DataFrame,
    scales: Scales,
    *,
    lexicons: Lexicons | None = None,
    vectors: FilePath | None = None,
    seed: int = 0,
) -> LabelerResults:
    """Train and score the paper's labelers Null, Pos and Full, and the Crossed labelers.

    `vectors` is a GloVe file with Full's verb vectors, which are otherwise one-hot. `seed` seeds
    any sampled split. Raises InputError unless `can_train_labelers` holds and some property has
    ratings in every split.

    The targets are the `responses` to the properties that are ordinal in `scales`. `lexicons`
    supplies additional features to the Crossed labelers.
    """
    if not can_train_labelers(responses, scales):
        raise InputError(
            f"labelers need ratings of {MIN_LABELER_ITEMS} or more arguments of verbs, "
            "with their function (subj, obj or other)"
        )
    items = papers.get_items(responses)
    split = papers.split_items(items, seed)
    if not (datasets := _build_datasets(responses, scales, split.assignment)):
        raise InputError("no property has ratings in each of train, dev and test")
    accuracies, inverse_penalties = {"Null": _compute_accuracy(None, datasets, 1.0)}, {}
    matrices = _build_feature_matrices(items, lexicons or Lexicons(), vectors)
    for labeler, features in matrices.items():
        inverse_penalties[labeler], accuracies[labeler] = _tune_penalty(features, datasets)
    accuracy = pd.concat(accuracies, names=["labeler", "property"]).reset_index()
    return LabelerResults(accuracy, inverse_penalties, split)


def _build_datasets(responses: pd.DataFrame, scales: Scales, split: pd.Series[str]) -> _Datasets:
    """Return a dataset of `responses` for each ordinal property in `scales`.

    `split` maps item ids to split names. A property without ratings in some split is omitted.
    """
    datasets = {}
    for property_name, scale in papers.select_ordinal_scales(responses, scales).items():
        ratings = responses[responses["property"] == property_name]
        classes = papers.collapse_ratings(ratings["value"], scale)
        classes = classes.where(ratings["applicable"], _NOT_APPLICABLE_CLASS)
        item_rows = split.index.get_indexer(pd.Index(ratings["item"]))
        table = pd.DataFrame({"row": item_rows, "class": classes})
        table["split"] = split.to_numpy()[item_rows]
        split_groups = table.dropna().sort_values(["row", "class"]).groupby("split")
        if split_groups.ngroups == len(papers.SPLIT_NAMES):
            datasets[property_name] = {
                str(split_name): (split_rows["row"].to_numpy(), split_rows["class"].to_numpy(int))
                for split_name, split_rows in split_groups
            }
    return datasets


def _tune_penalty(features: sparse.csr_array, datasets: _Datasets) -> tuple[float, pd.DataFrame]:
    """Return the best of INVERSE_PENALTIES for `features` and `datasets`, with its accuracies.

    The search stops when accuracy decreases, because the weakest penalties are the slowest to fit.
    """
    best_fit = INVERSE_PENALTIES[0], _compute_accuracy(features, datasets, INVERSE_PENALTIES[0])
    for inverse_penalty in INVERSE_PENALTIES[1:]:
        accuracy = _compute_accuracy(features, datasets, inverse_penalty)
        if accuracy["dev"].mean() < best_fit[1]["dev"].mean():
            break
        best_fit = inverse_penalty, accuracy
    return best_fit


def _compute_accuracy(
    features: sparse.csr_array | None, datasets: _Datasets, inverse_penalty: float
) -> pd.DataFrame:
    """Return the dev and test accuracy on `datasets` of classifiers with `inverse_penalty`.

    If `features` is None, the prediction is the majority class.
    """
    # This imports scikit-learn, which must precede the limit on its thread pools.
    classifier = LogisticRegression(alpha=1 / inverse_penalty, tol=5e-4, max_iter=1000)
    accuracies = {}
    with threadpool_limits(1):  # The vectors are too short to gain from several threads.
        for property_name, splits in datasets.items():
            (train_rows, train_classes), held_out = splits["train"], [splits["dev"], splits["test"]]
            classes, class_counts = np.unique(train_classes, return_counts=True)
            if features is None or len(classes) == 1:
                correct_masks = [classes[class_counts.argmax()] == y for _, y in held_out]
            else:
                classifier.fit(features[train_rows], train_classes)
                correct_masks = [classifier.predict(features[rows]) == y for rows, y in held_out]
            accuracies[property_name] = [100 * np.mean(is_correct) for is_correct in correct_masks]
    return pd.DataFrame.from_dict(accuracies, orient="index", columns=["dev", "test"])


def _build_feature_matrices(
    items: pd.DataFrame, lexicons: Lexicons, vectors: FilePath | None
) -> dict[str, sparse.csr_array]:
    """Return the feature matrix of each labeler except Null, with a row for each of `items`.

    `lexicons` and `vectors` are as in `label_protoroles`.
    """
    table = _build_attribute_table(items)
    offset_features = _encode_crosses(table, "offset")
    verbs = _embed_verbs(table["lemma"], vectors) if vectors else _encode_crosses(table, "lemma")
    item_features = build_item_features(items.assign(lemma=table["lemma"]))
    crosses = [
        item_features.values,
        build_lexicon_features(item_features, lexicons).values,
        _encode_crosses(table, _PARSE_CROSSES),
        *_encode_verb_classes(table, lexicons, "function"),
    ]
    blocks = {"Pos": [offset_features], "Full": [offset_features, verbs], "Crossed": crosses}
    if (table["arg"] != "").any():
        propbank_crosses = _encode_crosses(table, _PROPBANK_CROSSES)
        class_crosses = _encode_verb_classes(table, lexicons, "arg")
        blocks["Crossed + PropBank"] = [*crosses, propbank_crosses, *class_crosses]
    return {
        labeler: sparse.hstack(labeler_blocks, format="csr", dtype=float)
        for labeler, labeler_blocks in blocks.items()
    }


def _build_attribute_table(items: pd.DataFrame) -> pd.DataFrame:
    """Return the categorical attributes of `items`. A missing column gives a constant attribute."""
    table = items.reindex(columns=["lemma", "function", "roleset", "arg"]).astype(object).fillna("")
    table["lemma"] = table["lemma"].map(normalize_token)
    word_ids = items.reindex(columns=["root", "argument_start", "argument_root"]).astype(float)
    id_fields = items.index.to_series().astype(str).str.extract(r":(\d+):(\d+)$").astype(float)
    start_id = word_ids["argument_start"].fillna(word_ids["argument_root"]).fillna(id_fields[1])
    offset = start_id - word_ids["root"].fillna(id_fields[0])
    verb_ids = papers.get_verb_tokens(items).fillna(items.index.to_series())
    arguments = table.assign(start=start_id, verb=verb_ids)
    clauses = arguments.sort_values(["start", "function", "arg"]).groupby("verb")
    # An argument's length is approximated by the distance to the next argument or to the verb.
    length = (clauses["start"].shift(-1) - start_id).where(offset > 0, -offset)
    return table.assign(
        offset=offset,
        side=np.sign(offset),
        distance=_bin_logarithmically(offset.abs()) * np.sign(offset),
        length=_bin_logarithmically(length),
        is_initial=start_id == 1,
        frame=clauses["function"].transform(" ".join),
        arg_frame=clauses["arg"].transform(" ".join),
    )


def _bin_logarithmically(lengths: pd.Series[float]) -> pd.Series[float]:
    """Return round(2·log₂ length), which gives two bins for each doubling of `lengths`."""
    return pd.Series(2 * np.log2(lengths.clip(lower=1)), lengths.index, dtype=float).round()


def _encode_crosses(table: pd.DataFrame, formula: str) -> sparse.csr_array:
    """Return the one-hot encoding of each term of `formula`, over the columns of `table`."""
    terms = (term.split(":") for term in formula.split(" + "))
    term_codes = (table.groupby(columns, dropna=False).ngroup().to_numpy() for columns in terms)
    return sparse.hstack([build_indicators(codes.astype(np.intp)) for codes in term_codes])


def _encode_verb_classes(
    table: pd.DataFrame, lexicons: Lexicons, column: str
) -> list[sparse.csr_array]:
    """Return the verb classes of each of `lexicons`, crossed with `column` of `table`.

    Each nonzero row has unit L2 norm.
    """
    cell_pairs = list(zip(table["lemma"], table[column], strict=True))
    matrices = (
        FeatureMatrix.from_indicators(
            [f"{class_name} {cell}" for class_name in classes.get(lemma, ())]
            for lemma, cell in cell_pairs
        )
        for classes in lexicons.classes.values()
    )
    return [normalize(matrix.values) for matrix in matrices if matrix.names]


def _embed_verbs(lemmas: pd.Series[str], path: FilePath) -> sparse.csr_array:
    """Return the unit vector of each of `lemmas` from the file at `path`, or zeros if absent."""
    vectors = read_static_vectors(path, set(lemmas))
    row_indices = pd.Index(vectors.words).get_indexer(pd.Index(lemmas))
    if (row_indices < 0).all():
        message = f"none of the verbs, such as {quote_value(lemmas.iloc[0])}, has a vector"
        raise InputError(message, str(path))
    return sparse.csr_array(normalize(vectors.matrix[row_indices]) * (row_indices >= 0)[:, None])


def build_labeler_section(results: LabelerResults) -> Section:
    """Return the report section for `results`, the result of `label_protoroles`."""
    accuracy, tables = results.accuracy, []
    labelers, property_names = accuracy["labeler"].unique(), accuracy["property"].unique()
    for split in ("test", "dev"):
        frame = accuracy.pivot(index="property", columns="labeler", values=split)
        frame = frame.loc[property_names, labelers]
        frame.loc["Mean"] = frame.mean()
        table_id, title = f"labelers-{split}", f"Accuracy on {split}, in percent"
        frame = frame.reset_index(names="property")
        tables.append(Table.from_frame(table_id, title, frame, {"property": "Property"}, digits=1))
    test_means = accuracy.groupby("labeler", sort=False)["test"].mean()
    score_list = ", ".join(f"{name} {format_value(mean, 1)}" for name, mean in test_means.items())
    summary = f"Mean accuracy on test, in percent: {score_list}. {results.split.format_summary()}"
    method_text = (
        "A labeler predicts whether a rating is low, the midpoint, high or N/A, with a log-linear "
        "classifier for each property. It is fitted on train, and its penalty is tuned on dev. "
        f"{'; '.join(f'{name} {_LABELER_DESCRIPTIONS[name]}' for name in labelers)}."
    )
    return Section("labelers", "Proto-role labeling", (summary, method_text), tuple(tables))
