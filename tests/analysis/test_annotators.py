import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from analysis import prepare
from analysis.annotators import compute_annotator_tables
from tests.analysis.studies import LONG_COLUMNS, build_binary_frame, build_rating_frame


def compute_tables(frame):
    tables = compute_annotator_tables(prepare(frame))
    return tables["annotators"].set_index(["annotator", "property"]), tables["pairs"]


@pytest.mark.parametrize(
    "frame", [build_rating_frame(90, annotator_count=4), build_binary_frame(90, annotator_count=4)]
)
def test_pairwise_kappa_is_cohens_with_quadratic_weights(frame):
    wide_table = prepare(frame).table.pivot(
        index=["item", "property"], columns="annotator", values="value"
    )

    _, pair_table = compute_tables(frame)

    assert len(pair_table) >= 4
    for first_annotator, second_annotator, shared_count, kappa in pair_table.itertuples(
        index=False
    ):
        shared_rows = wide_table[[first_annotator, second_annotator]].dropna().astype(int)
        expected_kappa = cohen_kappa_score(
            *shared_rows.to_numpy().T, labels=range(6), weights="quadratic"
        )
        assert (shared_count, kappa) == (len(shared_rows), pytest.approx(expected_kappa))


@pytest.mark.parametrize(("shared_count", "pair_count"), [(49, 0), (50, 1)])
def test_a_pair_needs_fifty_shared_applicable_ratings(shared_count, pair_count):
    response_rows = [
        (
            item_index,
            annotator,
            "p",
            item_index % 5 + 1,
            item_index < shared_count or annotator == "a",
        )
        for item_index in range(60)
        for annotator in "ab"
    ]

    _, pair_table = compute_tables(
        pd.DataFrame(response_rows, columns=[*LONG_COLUMNS, "applicable"])
    )

    assert len(pair_table) == pair_count


def test_only_the_most_active_annotators_are_compared_above_the_pair_limit(monkeypatch):
    monkeypatch.setattr("analysis.annotators.MAX_PAIRS", 10)
    monkeypatch.setattr("analysis.annotators.MAX_COMPARED_ANNOTATORS", 2)
    judgment_counts = {"a": 50, "b": 70, "c": 55, "d": 60}
    response_rows = [
        (item_index, annotator, "p", item_index % 5 + 1)
        for annotator, judgment_count in judgment_counts.items()
        for item_index in range(judgment_count)
    ]

    _, pair_table = compute_tables(pd.DataFrame(response_rows, columns=LONG_COLUMNS))

    assert pair_table.to_numpy().tolist() == [["b", "d", 60, pytest.approx(1)]]


def test_an_annotator_who_reverses_the_scale_is_ranked_last():
    frame = build_rating_frame(120, annotator_count=4)
    is_reversed = frame["annotator"] == frame["annotator"].iloc[0]
    frame.loc[is_reversed, "response"] = (
        6 - frame.loc[is_reversed, "response"].astype(int)
    ).astype(str)

    annotator_table, _ = compute_tables(frame)

    assert annotator_table.loc[frame["annotator"].iloc[0], "rank"].tolist() == [4, 4]
    assert annotator_table["agreement"].idxmin()[0] == frame["annotator"].iloc[0]


def test_agreement_is_shrunk_more_with_fewer_judgments():
    crowd_rows = [
        (item_index, annotator, "p", True) for item_index in range(100) for annotator in "abc"
    ]
    response_rows = [
        *crowd_rows,
        *((item_index, "busy", "p", False) for item_index in range(90)),
        (99, "brief", "p", False),
    ]

    annotator_table = compute_tables(
        pd.DataFrame([*response_rows, (500, "alone", "p", True)], columns=LONG_COLUMNS)
    )[0].droplevel(1)

    assert annotator_table.loc[["busy", "brief"], "agreement_unshrunk"].tolist() == [0, 0]
    assert (
        annotator_table.loc["busy", "agreement"]
        < 0.05
        < 0.3
        < annotator_table.loc["brief", "agreement"]
    )
    assert pd.isna(annotator_table.loc["alone", "agreement"])


def test_similarity_decreases_with_the_distance_between_ratings():
    response_rows = [("i", "a", "p", 5), ("i", "b", "p", 4), ("i", "c", "p", 1)]

    annotator_table, _ = compute_tables(pd.DataFrame(response_rows, columns=LONG_COLUMNS))

    assert annotator_table["agreement_unshrunk"].tolist() == [
        (0.75 + 0) / 2,
        (0.75 + 0.25) / 2,
        0.25 / 2,
    ]


def test_excluded_workers_and_top_ups_are_not_peers():
    response_rows = [("i", "a", "p", True), ("i", "b", "p", True), ("i", "x", "p", False)]
    frame = pd.DataFrame([*response_rows, ("i", "late", "p", False)], columns=LONG_COLUMNS)
    frame = frame.assign(excluded=frame["annotator"] == "x", top_up=frame["annotator"] == "late")

    annotator_table = compute_tables(frame)[0].droplevel(1)

    assert annotator_table["agreement_unshrunk"].dropna().to_dict() == {"a": 1, "b": 1, "x": 0}


def test_confidence_statistics_are_computed_per_annotator():
    frame = pd.DataFrame(
        [(item_index, "a", "p", item_index == 0) for item_index in range(4)], columns=LONG_COLUMNS
    )

    row = compute_tables(frame.assign(confidence=[5, 5, 5, 1]))[0].iloc[0]

    statistic_columns = ["mean", "confidence_mean", "confidence_levels", "confidence_modal_share"]
    assert row[statistic_columns].tolist() == [0.25, 4, 2, 0.75]
