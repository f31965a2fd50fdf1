import pytest
from click.testing import CliRunner

from annotate.cli import cli
from tests.support.results import ONE_QUESTION_PROTOCOL, disable_figures, fill_batch, parse_csv_rows
from tests.support.studies import make_study


@pytest.fixture
def export_runner(db, monkeypatch):
    monkeypatch.setattr("annotate.cli.archives.open_site", lambda: None)
    disable_figures(monkeypatch)
    return lambda *arguments: CliRunner().invoke(cli, ["export", *arguments])


def test_export_prints_labels_without_a_server(export_runner):
    fill_batch(make_study(ONE_QUESTION_PROTOCOL, 10))

    cli_result = export_runner("Pilot", "--format", "labels")
    second_result = export_runner("Pilot", "--format", "labels")

    assert "analyzed first" in cli_result.stderr
    assert (second_result.stdout, second_result.stderr) == (cli_result.stdout, "")
    assert [row["responses"] for row in parse_csv_rows(cli_result.stdout)] == ["3"] * 10


def test_export_prints_and_logs_marketplace_ids_on_request(export_runner):
    study = make_study(ONE_QUESTION_PROTOCOL, 10)
    fill_batch(study, redundancy=1)
    study.workers.update(external_id="A1B2")

    cli_result = export_runner(study.key, "--format", "long", "--marketplace-ids")

    assert {row["annotator"] for row in parse_csv_rows(cli_result.stdout)} == {"A1B2"}
    assert study.events.first().action == "exported long with marketplace ids"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("Pilto --format long", "no study is named 'Pilto'"),
        ("Pilot --format xml", "'xml' is not one of"),
        ("Pilot --format agreement", "no counted submissions"),
        ("Pilot --format genericity", "does not fit this study"),
    ],
)
def test_an_export_error_names_its_cause_and_prints_no_data(
    export_runner, arguments, expected_message
):
    make_study(ONE_QUESTION_PROTOCOL, 1)

    cli_result = export_runner(*arguments.split())

    assert cli_result.exit_code
    assert expected_message in cli_result.stderr
    assert cli_result.stdout == ""
