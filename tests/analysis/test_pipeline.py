import dataclasses
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from analysis import Results, analyze, prepare
from analysis.pipeline import add_corpus, assemble, plan, run_step
from analysis.simulation import simulate
from analysis.storage import dump_sections, dump_tables, load_sections, load_tables
from protocols.errors import InputError
from tests.analysis.studies import (
    LONG_COLUMNS,
    MIXED_PROTOCOL,
    analyze_mixed_study,
    build_binary_frame,
    build_mixed_frame,
)
from tests.protocols.samples import OWLS_CONLLU

LABEL_KEY = ["item", "property"]


def compute_step_table(frame, step, table_name, protocol=None):
    return run_step(prepare(frame, protocol), step)[table_name]


def test_each_measurement_level_gets_its_own_statistics():
    agreement = analyze_mixed_study()[1].agreement.set_index("property")

    assert agreement["scale"].to_dict() == {
        **dict.fromkeys(["happened", "ended"], "binary"),
        **dict.fromkeys(["before", "after", "gain"], "rating"),
        "sense": "choice",
        **dict.fromkeys(["sense:event", "sense:state", "sense:none"], "category"),
    }
    assert agreement["alpha"].notna().all()
    assert agreement["kappa_high"].dropna().index.tolist() == ["happened"]
    assert agreement["kappa_weighted"].dropna().index.tolist() == ["before", "after", "gain"]
    assert agreement["applicable_alpha"].dropna().index.tolist() == ["before", "after", "gain"]
    assert agreement.loc[["ended", "sense:event"], "kappa_mean"].notna().all()


def test_labels_correlate_with_the_mean_and_include_the_item_columns():
    labels = analyze_mixed_study()[1].labels

    assert list(labels)[:6] == [*LABEL_KEY, "responses", "label", "pooled", "pooled_sd"]
    assert {"split", "lemma", "applicable", "ridit"} <= set(labels)
    for _, label_rows in labels.groupby("property"):
        assert label_rows["label"].corr(label_rows["mean"]) > 0.7
    assert labels.loc[labels["property"] == "before", "label"].dropna().between(-3, 3).all()


def test_steps_serialized_as_json_and_assembled_in_any_order_give_the_same_results():
    responses, expected_results = analyze_mixed_study()

    json_documents = [dump_tables(run_step(responses, step)) for step in reversed(plan(responses))]
    assembled_results = assemble(
        responses,
        map(load_tables, json_documents),
        title=expected_results.title,
        notice=expected_results.notice,
    )

    for table_name, table in expected_results.tables.items():
        assert_frame_equal(assembled_results.tables[table_name], table, check_exact=True)
    assert assembled_results.report() == expected_results.report()


def test_results_round_trip_as_strict_json():
    results = analyze_mixed_study()[1]
    tables_json, sections_json = dump_tables(results.tables), dump_sections(results.sections)

    loaded_results = Results(**load_tables(tables_json), sections=load_sections(sections_json))

    for json_text in (tables_json, sections_json):
        json.loads(json_text, parse_constant=pytest.fail)
    assert loaded_results.sections == results.sections
    for table_name, table in results.tables.items():
        assert_frame_equal(loaded_results.tables[table_name], table, check_exact=True)


def test_results_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        analyze_mixed_study()[1].labels = pd.DataFrame()


def test_estimates_are_invariant_to_row_order_and_annotator_ids():
    frame, expected_results = (
        build_mixed_frame().sample(frac=1, random_state=1),
        analyze_mixed_study()[1],
    )
    new_annotator_ids = {
        annotator_id: f"w{99 - annotator_index}"
        for annotator_index, annotator_id in enumerate(sorted(frame["annotator"].unique()))
    }

    results = analyze(
        frame.assign(annotator=frame["annotator"].map(new_annotator_ids)), MIXED_PROTOCOL
    )

    for table_name in ("agreement", "labels", "items", "batches", "splits", "with_excluded"):
        assert_frame_equal(
            results.tables[table_name], expected_results.tables[table_name], atol=1e-4
        )
    renamed_table = expected_results.annotators.assign(
        annotator=expected_results.annotators["annotator"].map(new_annotator_ids)
    )
    renamed_table = renamed_table.sort_values("annotator", kind="stable", ignore_index=True)
    assert_frame_equal(results.annotators, renamed_table, atol=1e-4)


def test_swapping_true_and_false_flips_labels_and_biases_and_keeps_agreement():
    frame = build_binary_frame(properties=["kind"])
    swapped_frame = frame.assign(response=frame["response"] == "false")

    results, swapped_results = analyze(frame), analyze(swapped_frame)

    for table_name, negated_columns, invariant_columns in (
        ("agreement", ["intercept"], ["alpha", "kappa_low", "kappa_mean", "kappa_high"]),
        ("labels", ["label", "pooled"], ["pooled_sd", "disagreement"]),
        ("annotators", ["bias"], ["agreement"]),
    ):
        assert_frame_equal(
            results.tables[table_name][negated_columns],
            -swapped_results.tables[table_name][negated_columns],
            atol=1e-3,
        )
        assert_frame_equal(
            results.tables[table_name][invariant_columns],
            swapped_results.tables[table_name][invariant_columns],
            atol=1e-3,
        )


@pytest.mark.parametrize("step", ["labels", "pooled"])
def test_the_test_split_is_fitted_separately(step):
    frame = build_mixed_frame()
    is_test = frame["split"] == "test"

    joint_table = compute_step_table(frame, step, step, MIXED_PROTOCOL)
    separate_table = pd.concat(
        [
            compute_step_table(frame[row_mask], step, step, MIXED_PROTOCOL)
            for row_mask in (~is_test, is_test)
        ]
    )

    assert_frame_equal(joint_table, separate_table.reset_index(drop=True))


def test_agreement_is_given_without_excluded_workers_and_with_them():
    frame, results = build_mixed_frame(), analyze_mixed_study()[1]

    row_without_excluded = compute_step_table(
        frame[~frame["excluded"]], "agreement:happened", "agreement", MIXED_PROTOCOL
    ).iloc[0]
    row_with_excluded = compute_step_table(
        frame.assign(excluded=False), "agreement:happened", "agreement", MIXED_PROTOCOL
    ).iloc[0]

    agreement_row = results.agreement.iloc[0]
    assert (
        agreement_row["alpha"]
        == row_without_excluded["alpha"]
        != row_with_excluded["alpha"]
        == agreement_row["alpha_with_excluded"]
    )
    assert results.with_excluded.iloc[0]["kappa_mean"] == row_with_excluded["kappa_mean"]


def test_an_excluded_worker_affects_no_label_but_has_statistics():
    frame, results = build_mixed_frame(), analyze_mixed_study()[1]

    labels_without_excluded = compute_step_table(
        frame[~frame["excluded"]], "labels", "labels", MIXED_PROTOCOL
    )

    labels = results.labels.set_index(LABEL_KEY)["label"].sort_index()
    pd.testing.assert_series_equal(
        labels, labels_without_excluded.set_index(LABEL_KEY)["label"].sort_index()
    )
    excluded_rows = results.annotators.query("excluded and property == 'happened'")
    assert excluded_rows[["bias", "agreement"]].notna().to_numpy().tolist() == [[True, True]]


def test_top_ups_inform_labels_but_not_agreement():
    first_round_rows = build_binary_frame(properties=["kind"])
    top_up_rows = first_round_rows.drop_duplicates("item").assign(annotator="late", top_up=True)
    all_rows = pd.concat([first_round_rows, top_up_rows])

    assert_frame_equal(
        *(
            compute_step_table(frame, "agreement:kind", "agreement")
            for frame in (first_round_rows, all_rows)
        )
    )
    assert set(compute_step_table(all_rows, "labels", "labels")["responses"]) == {4}


def test_agreement_is_computed_for_each_batch():
    frame, batch_agreement = build_mixed_frame(), analyze_mixed_study()[1].batches

    pilot_agreement = compute_step_table(
        frame[frame["batch"] == "pilot"], "agreement:before", "agreement", MIXED_PROTOCOL
    ).iloc[0]

    agreement_row = batch_agreement.set_index(["batch", "property"]).loc["pilot", "before"]
    assert (
        agreement_row[["items", "alpha"]].tolist() == pilot_agreement[["items", "alpha"]].tolist()
    )
    assert len(batch_agreement) == 2 * len(MIXED_PROTOCOL.properties)


def test_agreement_is_computed_for_each_split():
    frame, split_agreement = build_mixed_frame(), analyze_mixed_study()[1].splits
    split_name = frame["split"].iloc[0]

    expected_row = compute_step_table(
        frame[frame["split"] == split_name], "agreement:happened", "agreement", MIXED_PROTOCOL
    ).iloc[0]

    columns = ["items", "alpha", "alpha_lower", "kappa_fleiss"]
    agreement_row = split_agreement.set_index(["split", "property"]).loc[split_name, "happened"]
    assert agreement_row[columns].tolist() == expected_row[columns].tolist()
    assert set(split_agreement["split"]) == set(frame["split"])


def test_selected_rows_keep_the_ridit_scores_of_the_whole_study():
    responses, results = analyze_mixed_study()

    pilot_responses = responses.select_rows(responses.table["batch"] == "pilot")

    agreement_row = run_step(pilot_responses, "agreement:happened")["agreement"].iloc[0]
    expected_row = results.batches.set_index(["batch", "property"]).loc["pilot", "happened"]
    assert agreement_row["kappa_high"] == expected_row["kappa_high"]


def test_top_ups_alone_give_a_note_instead_of_agreement():
    responses = analyze_mixed_study()[0]

    results = analyze(responses.select_rows(responses.get_flag("top_up")), agreement_only=True)

    assert results.agreement["note"].str.contains("these are top-ups").all()


def test_agreement_only_omits_the_labels():
    results = analyze(build_binary_frame(properties=["kind"]), agreement_only=True)

    assert results.labels.empty
    assert results.agreement["alpha"].notna().all()
    assert list(results.build_files()) == ["agreement.csv", "annotators.csv", "report.html"]


def test_an_items_disagreement_is_the_mean_over_its_properties():
    responses_by_property = {
        "ended": "true true false",
        "before": "-3 3 n/a",
        "sense": "event state none",
    }
    response_rows = [
        ("disputed", annotator, property_name, answer)
        for property_name, answers in responses_by_property.items()
        for annotator, answer in zip("abc", answers.split(), strict=True)
    ]
    frame = pd.DataFrame([*response_rows, ("lone", "a", "before", "n/a")], columns=LONG_COLUMNS)

    results = analyze(frame, MIXED_PROTOCOL)

    assert results.items["annotators"].tolist() == [3, 1]
    assert results.items["disagreement"].iloc[0] == pytest.approx((2 / 3 + 1 + 1) / 3)
    assert pd.isna(results.items["disagreement"].iloc[1])
    single_label = results.labels.iloc[-1]
    assert single_label[["label", "pooled"]].isna().all()
    assert single_label["applicable"] == 0


@pytest.mark.parametrize(
    ("rows", "expected_note"),
    [
        ([("1", "a", True), ("1", "b", True), ("2", "a", False)], "same answer"),
        ([("1", "a", True), ("2", "b", False)], "every item has one"),
        ([("1", "a", 2), ("2", "a", 4)], "only one"),
        ([("1", "a", "state")], "only one"),
    ],
)
def test_sparse_data_gives_labels_and_a_note_instead_of_alpha(rows, expected_note):
    frame = pd.DataFrame(rows, columns=["item", "annotator", "response"]).assign(property="p")

    results = analyze(frame)

    assert results.agreement["alpha"].isna().all()
    assert expected_note in results.agreement["note"].iloc[0]
    assert expected_note in results.report()
    assert results.labels["label"].notna().all()


def test_ratings_that_never_apply_give_empty_labels():
    frame = pd.DataFrame([("1", annotator, "p", 1) for annotator in "ab"], columns=LONG_COLUMNS)

    results = analyze(frame.assign(applicable=False))

    assert results.labels[["label", "pooled"]].isna().all(axis=None)


@pytest.mark.parametrize(
    "frame", [build_binary_frame()[:0], build_binary_frame().assign(excluded=True)]
)
def test_analyzing_no_included_responses_raises_an_error(frame):
    with pytest.raises(InputError, match="no responses to analyze"):
        analyze(frame)


def test_loading_and_rendering_sections_imports_neither_numpy_nor_django():
    script = (
        "import sys, analysis.storage, analysis.sections;"
        "sys.exit(bool({'numpy', 'django'} & sys.modules.keys()))"
    )

    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_statistic_has_a_note():
    notes = analyze_mixed_study()[1].agreement.set_index("property")["note"]
    row_indices = np.arange(40)
    disagreeing_frame = pd.DataFrame(
        {"item": row_indices // 2, "annotator": row_indices % 2, "property": "p"}
    )

    results = analyze(
        disagreeing_frame.assign(response=row_indices // 2 % 4 + row_indices % 2),
        agreement_only=True,
    )

    assert "no confidence ratings" in notes["ended"]
    assert "κ for each of its categories" in notes["sense"]
    assert "Raw agreement has no interval" in results.agreement["note"][0]


def test_a_corpus_fills_sentence_and_root_from_the_item_ids(tmp_path):
    (tmp_path / "a.conllu").write_text(f"# sent_id = s:1\n{OWLS_CONLLU}")
    response_rows = pd.DataFrame({"item": ["lost:2", "s:1:2:3"], "annotator": "a", "property": "p"})

    items = add_corpus(prepare(response_rows.assign(response=4)), tmp_path / "a.conllu").items

    assert items.loc["s:1:2:3", ["sentence", "root", "argument_root"]].tolist() == ["s:1", 2, 3]
    assert items.loc["lost:2", "sentence"] == ""


def test_splits_are_compared_if_a_property_has_only_top_up_judgments():
    frame = simulate(20, ["kind", "added"])
    is_train = frame["item"].isin(frame["item"].unique()[:10])
    frame["split"] = is_train.map({True: "train", False: "dev"})
    frame["top_up"] = frame["property"] == "added"

    split_table = analyze(frame).splits

    assert set(split_table.dropna(subset="alpha")["property"]) == {"kind"}
    assert set(split_table["split"]) == {"train", "dev"}
