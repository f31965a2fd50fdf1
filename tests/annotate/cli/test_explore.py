import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from analysis.papers import comparison
from annotate.cli import cli
from tests.analysis.papers.studies import (
    melt_labels,
    simulate_categories,
    simulate_transitive_study,
)

SENTENCE_TEMPLATE = """\
# sent_id = s{number}
# text = Owls hunt mice{number}
1\tOwls\towl\tNOUN\t_\t_\t2\tnsubj\t_\t_
2\thunt\thunt\tVERB\t_\t_\t0\troot\t_\t_
3\tmice{number}\tmouse\tNOUN\t_\t_\t2\tobj\t_\t_

"""


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulate_transitive_study(40).to_csv("long.csv", index=False)
    item_ids = [f"s{sentence_number}:2:3" for sentence_number in range(40)]
    label_matrix = pd.DataFrame({"a": np.arange(40), "b": np.arange(40) % 10}, item_ids)
    melt_labels(label_matrix).to_csv("labels.csv", index=False)
    (tmp_path / "roles.csv").write_text("lemma,function,role\nverb0,subj,=Agent\n")
    (tmp_path / "a.conllu").write_text(
        "".join(SENTENCE_TEMPLATE.format(number=index) for index in range(40))
    )
    return tmp_path


def run_explore(command_line):
    return CliRunner().invoke(cli, ["explore", *command_line.split()])


def read_output_table(command_line):
    cli_result = run_explore(command_line)
    assert cli_result.exit_code == 0, cli_result.output
    return pd.read_csv(io.StringIO(cli_result.stdout), sep="\t")


def test_subject_object_prints_its_table_and_writes_a_page(work_directory):
    table = read_output_table("subject-object long.csv --report page.html")

    assert table.query("property == 'moves'")[["pairs", "difference"]].to_numpy().tolist() == [
        [40, 0],
        [40, 0],
    ]
    assert "<img" in (work_directory / "page.html").read_text("utf-8")


def test_responses_of_excluded_workers_are_dropped():
    response_frame = simulate_transitive_study(40)
    excluded_rows = response_frame.assign(annotator="bot", response=3, excluded=True)
    pd.concat([response_frame.assign(excluded=False), excluded_rows]).to_csv("all.csv", index=False)

    assert read_output_table("subject-object all.csv").equals(
        read_output_table("subject-object long.csv")
    )


def test_configurations_uses_only_the_named_properties():
    table = read_output_table("configurations long.csv --property volition")

    assert table.to_dict("list") == {"rank": [1, 2], "count": [40, 40], "volition": [5, 1]}


def test_role_names_are_escaped_against_formula_injection():
    table = read_output_table("roles long.csv --roles roles.csv --report page.html")

    assert table.set_index("property")["mean"].to_dict() == {"volition": 5, "moves": 4}
    assert set(table["role"]) == {"'=Agent"}


def test_labelers_learn_from_the_words_of_a_corpus(work_directory):
    response_frame = simulate_transitive_study(120).query("property == 'moves'")
    sentence_numbers = response_frame["item"].str.extract(r"(\d+)", expand=False).astype(int)
    response_frame.assign(response=1 + 4 * (sentence_numbers % 2)).to_csv("long.csv", index=False)
    conllu_sentences = (
        SENTENCE_TEMPLATE.format(number=index).replace("owl", f"bird{index % 2}")
        for index in range(120)
    )
    (work_directory / "a.conllu").write_text("".join(conllu_sentences))

    accuracy_by_labeler = read_output_table("labelers long.csv --corpus a.conllu").set_index(
        "labeler"
    )["test"]

    assert accuracy_by_labeler["Crossed"] == 100
    assert accuracy_by_labeler["Full"] < 80


def test_correlations_prints_r_or_examples_with_their_sentences():
    (correlation,) = read_output_table("correlations labels.csv")["r"]
    examples = read_output_table(
        "correlations labels.csv --examples 1 --corpus a.conllu --report page.html"
    )

    assert correlation == pytest.approx(
        np.corrcoef(np.arange(40), np.arange(40) % 10)[0, 1], abs=1e-4
    )
    assert examples.set_index("corner")["text"]["high a, high b"] == "Owls [hunt] [mice39]"


def test_a_file_name_that_the_locale_cannot_decode_still_titles_the_page(work_directory):
    surrogate_name = "Köln.csv".encode().decode("ascii", "surrogateescape")
    (work_directory / "labels.csv").rename(surrogate_name)

    read_output_table(f"correlations {surrogate_name} --report page.html")

    assert "Köln" in (work_directory / "page.html").read_text("utf-8")


def test_examples_take_their_sentences_from_a_sheet(work_directory):
    (work_directory / "sheet.csv").write_text("item,text\ns39:2:3,Owls hunt.\n")

    examples = read_output_table("correlations labels.csv --examples 1 --corpus sheet.csv")

    assert examples["text"][0] == "Owls hunt."


def test_categories_names_studies_by_directory_if_file_names_are_equal(work_directory, monkeypatch):
    monkeypatch.setattr(comparison, "C_GRID", (10,))
    labels_by_study, categories = simulate_categories()
    for study_name, result_table in labels_by_study.items():
        (work_directory / study_name).mkdir()
        result_table.to_csv(work_directory / study_name / "labels.csv", index=False)
    categories.rename("category").to_csv("kinds.csv", index_label="item")

    result_table = read_output_table(
        "categories nouns/labels.csv verbs/labels.csv --categories kinds.csv --report page.html"
    )

    assert result_table["category"].tolist() == ["event", "generic", "habit", "state"]
    assert result_table["f"].min() > 0.8
    assert "<title>nouns, verbs" in (work_directory / "page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("subject-object yes.csv", "need a function column"),
        ("subject-object labels.csv", "labels.csv, line 1: no column is named"),
        ("subject-object long.csv --report long.csv", "must end in .html"),
        ("subject-object long.csv --report nowhere/page.html", "there is no directory nowhere"),
        ("configurations yes.csv", "need ratings"),
        ("configurations long.csv --property will", "'will' is not a rated property"),
        ("roles yes.csv --roles roles.csv", "roles.csv: the responses have no lemma"),
        ("labelers yes.csv", "50 or more arguments"),
        ("correlations long.csv", "no column is named label"),
        ("correlations one.csv", "no two properties"),
        ("correlations labels.csv --corpus sheet.csv", "contains none of the items"),
        ("categories labels.csv --categories roles.csv", "roles.csv"),
    ],
)
def test_invalid_input_exits_with_an_error_message_and_no_table(
    work_directory, command_line, expected_message
):
    (work_directory / "yes.csv").write_text("item,annotator,property,response\na,ann,kind,true\n")
    (work_directory / "one.csv").write_text("item,property,label\na,kind,0.5\n")
    (work_directory / "sheet.csv").write_text("item,text\nx,Owls hunt.\n")

    cli_result = run_explore(command_line)

    assert isinstance(cli_result.exception, SystemExit)
    assert expected_message in cli_result.stderr
    assert not cli_result.stdout
