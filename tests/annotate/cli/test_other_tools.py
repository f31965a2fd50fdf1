"""Tests of the commands with input files from other tools, and output files for other tools."""

import json

import pytest
from click.testing import CliRunner
from django.core.files.base import ContentFile

from analysis import Results, export, read_responses
from annotate.cli import cli
from annotate.models.studies import Role
from annotate.services.items.imports import enqueue_file_import
from annotate.services.results.exports import stream_export
from protocols.items import CORPUS_POSITION
from tests.annotate.cli.test_analyze import run_analyze
from tests.protocols.samples import OWLS_CONLLU
from tests.support.api import ApiClient
from tests.support.dashboard import build_url, sign_in_user
from tests.support.results import disable_figures, fill_batch
from tests.support.studies import make_study, run_jobs

CORPUS = "".join(f"# sent_id = {name}\n{OWLS_CONLLU.strip()}\n\n" for name in ("b-7", "a-3"))


def read_export(study, format_name):
    return "".join(stream_export(study, format_name))


def write_responses(tmp_path, responses):
    rows = [f"a-3:1,w{index},volition,{value},a-3,1\n" for index, value in enumerate(responses)]
    path = tmp_path / "responses.csv"
    path.write_text("item,annotator,property,response,sentence,root\n" + "".join(rows))
    return path


def test_analyze_asks_about_a_code_and_states_what_it_assumes(tmp_path):
    path = write_responses(tmp_path, [1, 2, 3, 4, 5, -1, "null"])

    rejection = run_analyze(path, output_directory=tmp_path)
    result = run_analyze(path, "--missing", "-1", output_directory=tmp_path)

    assert rejection.exit_code == 1
    assert "line 7: the response for volition is '-1'" in rejection.stderr
    assert result.stderr.splitlines()[:2] == [
        "Left out 2 missing responses: '-1' (1), 'null' (1).",
        "Inferred without a protocol: ratings from 1 to 5 for volition.",
    ]
    assert "Left out 2 missing responses" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("corpus_name", "graph_id"),
    [("en_ewt-ud-dev.conllu", "ewt-dev-2"), ("news.conllu", "news-2"), (None, "a-3")],
)
def test_decomp_names_graphs_by_position_or_says_that_it_cannot(tmp_path, corpus_name, graph_id):
    path = write_responses(tmp_path, ["true,5", "false,2"])
    path.write_text(
        path.read_text().replace("response,", "response,confidence,").replace("volition", "kind")
    )
    options = ["--protocol", "genericity-argument", "--export", "decomp"]
    if corpus_name:
        (tmp_path / corpus_name).write_text(CORPUS)
        options += ["--corpus", tmp_path / corpus_name]

    result = run_analyze(path, *options, output_directory=tmp_path)

    graphs = json.loads((tmp_path / "decomp.json").read_text())["data"]
    assert {key: list(nodes) for key, nodes in graphs.items()} == {
        graph_id: [f"{graph_id}-semantics-arg-1"]
    }
    assert ("decomp will skip them" in result.stderr) == (corpus_name is None)


@pytest.mark.django_db
def test_a_study_and_its_long_export_keep_the_positions_for_decomp(tmp_path):
    study = make_study(count=0)
    enqueue_file_import(study, [ContentFile(CORPUS.encode(), "news.conllu")], "tester")
    run_jobs()
    fill_batch(study)
    run_jobs()
    (tmp_path / "long.csv").write_text(read_export(study, "long"))

    responses = read_responses(tmp_path / "long.csv", study.protocol)
    results = Results(labels=responses.table[["item", "property"]].assign(label=0.5))

    for decomp_text in (read_export(study, "decomp"), export("decomp", responses, results)):
        assert set(json.loads(decomp_text)["data"]) == {"news-1", "news-2"}


def test_extract_shows_the_highlighted_words_of_a_sheet(tmp_path):
    (tmp_path / "a.csv").write_text("text\n[Owls] {hunt} mice.\n")

    result = CliRunner().invoke(cli, ["extract", str(tmp_path / "a.csv"), "--protocol=protoroles"])

    header, row = (line.split("\t") for line in result.stdout.splitlines())
    assert (header[-2:], row[-2:]) == (["words", "argument_words"], ["hunt", "Owls"])


@pytest.mark.django_db
@pytest.mark.parametrize("has_positions", [True, False])
def test_a_site_warns_of_graphs_that_decomp_would_skip(monkeypatch, has_positions):
    monkeypatch.setattr("annotate.cli.archives.open_site", lambda: None)
    disable_figures(monkeypatch)
    study = make_study(count=0)
    enqueue_file_import(study, [ContentFile(CORPUS.encode(), "news.conllu")], "tester")
    run_jobs()
    if not has_positions:  # As release 0.1.0 stored the items.
        for item in study.items.all():
            del item.attributes[CORPUS_POSITION]
            item.save()
    fill_batch(study)
    run_jobs()

    cli_result = CliRunner().invoke(cli, ["export", study.name, "--format", "decomp"])
    page = sign_in_user("vi", study, Role.VIEWER).get(build_url("downloads", study))
    api_status = ApiClient("ada", study, Role.VIEWER).get("exports/decomp/")

    for text in (cli_result.stderr, page.text, json.dumps(api_status)):
        assert ("decomp will skip them" in text) != has_positions
        assert ("crowdsem analyze long.csv" in text) != has_positions
