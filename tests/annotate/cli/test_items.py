import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from annotate.cli import cli
from tests.protocols.samples import OWLS_CONLLU

TSV_HEADER = "item\tsentence\troot\thighlight\tspan\tlemma\ttext"


@pytest.fixture
def corpus_path(tmp_path):
    path = tmp_path / "a.conllu"
    path.write_text("# sent_id = s\n" + OWLS_CONLLU.replace("Owls", '"Größe"'), "utf-8")
    return path


def run_extract(corpus_file, protocol_name="genericity-predicate"):
    return CliRunner().invoke(cli, ["extract", str(corpus_file), "--protocol", protocol_name])


def build_command(corpus_file, *python_options):
    cli_arguments = ["extract", str(corpus_file), "--protocol", "genericity-predicate"]
    return [sys.executable, *python_options, "-m", "annotate", *cli_arguments]


def test_items_are_printed_as_tsv(corpus_path):
    assert (
        run_extract(corpus_path).stdout
        == f'{TSV_HEADER}\ns:2\ts\t2\t2\t2\thunt\t"""Größe"" hunt mice"\n'
    )


def test_a_pair_protocol_adds_the_argument(corpus_path):
    header_line, *item_lines = run_extract(corpus_path, "protoroles").stdout.splitlines()

    assert header_line == f"{TSV_HEADER}\targument_root\targument_span\tfunction"
    assert [(row.split("\t")[0], *row.split("\t")[7:]) for row in item_lines] == [
        ("s:2:1", "1", "1", "subj"),
        ("s:2:3", "3", "3", "obj"),
    ]


def test_a_corpus_without_items_prints_a_warning_and_an_empty_table(corpus_path):
    corpus_path.write_text(OWLS_CONLLU.replace("VERB", "VBP"))

    cli_result = run_extract(corpus_path)

    assert (cli_result.exit_code, cli_result.stdout) == (0, TSV_HEADER + "\n")
    assert "No items" in cli_result.stderr
    assert "UPOS" in cli_result.stderr


def test_invalid_input_exits_with_the_file_line_and_cause(corpus_path):
    corpus_path.write_text(OWLS_CONLLU + "Owls hunt mice.\n")

    cli_result = run_extract(corpus_path)

    assert (cli_result.exit_code, cli_result.stdout) == (1, "")
    assert cli_result.stderr.startswith(
        f"Error: {corpus_path}, line 5: a CoNLL-U line has 10 columns"
    )


def test_the_error_names_a_missing_file(tmp_path):
    assert "absent.conllu: No such file" in run_extract(tmp_path / "absent.conllu").stderr


def test_output_is_utf8_in_any_locale_and_needs_neither_pandas_nor_django(corpus_path):
    ascii_environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    process = subprocess.run(
        build_command(corpus_path, "-Ximporttime"), capture_output=True, env=ascii_environment
    )

    assert "Größe".encode() in process.stdout
    imported_modules = {
        line.rpartition("|")[2].strip() for line in process.stderr.decode().splitlines()
    }
    assert imported_modules & {"conllu", "pandas", "numpy", "django"} == {"conllu"}


def test_a_corpus_can_be_read_from_a_pipe():
    process = subprocess.run(
        build_command("/dev/stdin"), input=OWLS_CONLLU, capture_output=True, text=True
    )

    assert process.stdout.splitlines()[1].startswith("stdin sent_1:2\t")


@pytest.mark.parametrize("sentence_count", [1, 3000])
def test_a_closed_pipe_prints_no_error(corpus_path, sentence_count):
    corpus_path.write_text(OWLS_CONLLU * sentence_count)
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)

    process = subprocess.run(
        build_command(corpus_path), stdout=write_descriptor, stderr=subprocess.PIPE
    )
    os.close(write_descriptor)

    assert process.stderr == b""
