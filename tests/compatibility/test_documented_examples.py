"""The examples in the documentation of release 0.1.0 still run."""

import csv
import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

import pytest
from click.testing import CliRunner

from analysis.simulation import simulate
from annotate.cli import cli
from protocols.loading import load_protocol
from protocols.sources import read_items
from tests.compatibility import RELEASE_DIRECTORY, extract_archive
from tests.compatibility.stored_site import StoredSite, parse_export
from tests.fakes.loopback import SUBPROCESS_ENVIRONMENT
from tests.support.crowd import Crowd

CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
CORPUS_NAMES = ("corpus", "news-dev", "treebank", "test", "new")
# The examples export studies that workers have finished. These stored studies stand in for them.
STORED_STUDIES = {"pilot": "batches", "roles-study": "roles"}


def read_pages():
    with tarfile.open(RELEASE_DIRECTORY / "docs.tar.xz") as archive:
        return {
            Path(member.name).stem: archive.extractfile(member).read().decode()
            for member in archive
            if member.name.endswith(".md")
        }


MARKDOWN_BY_PAGE = read_pages()


def find_code_blocks(page_name, *languages):
    return [
        code_block
        for language, code_block in CODE_BLOCK_PATTERN.findall(MARKDOWN_BY_PAGE[page_name])
        if language in languages
    ]


def find_commands(page_name):
    """Return the `crowdsem` command lines of the page `page_name`, each as a list of tokens.

    `serve` and the migration to PostgreSQL are excluded: test_stored_site.py runs them.
    """
    code_blocks = [
        code_block
        for code_block in find_code_blocks(page_name, "sh", "console")
        if "DATABASE_URL" not in code_block
    ]
    lines = "".join(code_blocks).replace("\\\n", "").splitlines()
    return [
        shlex.split(match[1], comments=True)
        for line in lines
        if (match := re.fullmatch(r"(?:\$ )?((?:\w+=\S+ )?crowdsem (?!serve).*)", line))
    ]


def write_csv(path, rows):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as csv_file:
        writer = csv.DictWriter(csv_file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def create_database(site, has_studies):
    """Load the release's accounts into `site` and, if `has_studies`, the release's studies."""
    stored_site = StoredSite(RELEASE_DIRECTORY / "sqlite.json.xz", {"site": site.url})
    site.home.mkdir()
    stored_site.load_sqlite(site.home / "crowdsem.sqlite3")
    if not has_studies:
        with closing(sqlite3.connect(site.home / "crowdsem.sqlite3")) as connection, connection:
            for table_name in re.findall(
                r'CREATE TABLE "(annotate_\w+)"', stored_site.fixture["sql"]
            ):
                if table_name != "annotate_apitoken":
                    connection.execute(f"DELETE FROM {table_name}")
    return stored_site


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A directory with every file that an example reads."""
    directory = extract_archive("docs", tmp_path_factory.mktemp("examples"))
    corpus_path = directory / "annotate/demo/corpus.conllu"
    for file_name in CORPUS_NAMES:
        shutil.copy(corpus_path, directory / f"{file_name}.conllu")
    sentences = corpus_path.read_text("utf-8").split("\n\n")
    stored_site = StoredSite(RELEASE_DIRECTORY / "sqlite.json.xz", {})
    stored_exports = stored_site.fixture["snapshots"]["in_place"]["initial"]["exports"]
    write_csv(directory / "long.csv", stored_exports["roles long"])

    item_ids = [item.id for item in read_items([corpus_path], load_protocol("genericity-argument"))]
    responses = simulate(len(item_ids), ["particular", "kind"])
    responses["item"] = responses["item"].map(
        dict(zip(responses["item"].unique(), item_ids, strict=True))
    )
    responses[responses["property"] == "kind"].to_csv(directory / "responses.csv", index=False)
    mean_confidences = responses.groupby(["item", "property"])["confidence"].mean()
    label_rows = mean_confidences.reset_index(name="label").to_dict("records")
    for file_name in ("labels", "test-labels", "results/labels", "nouns/labels", "verbs/labels"):
        write_csv(directory / f"{file_name}.csv", label_rows)
    category_rows = [
        {"item": item, "category": f"c{index % 2}"} for index, item in enumerate(item_ids[:24])
    ]
    write_csv(directory / "clauses.csv", category_rows)
    mturk_rows = [
        {"WorkerId": f"W{worker}", "Input.id_1": f"i{hit}", "Input.sentence_1": "Owls hunt."}
        | {"Answer.ok_1": ("does", "doesnt")[hit % 2], "Answer.sure_1": worker}
        | {"Answer.kind_1": ("does", "doesnt")[(hit + worker) % 3 == 0]}
        for hit in range(4)
        for worker in range(3)
    ]
    write_csv(directory / "Batch_results.csv", mturk_rows)
    (directory / "lexicons").mkdir()
    file_contents = {
        # The remaining sentences are only in test.conllu, so `model evaluate` has unseen items.
        "train.conllu": "\n\n".join(sentences[:24]) + "\n\n",
        "dev.conllu": "\n\n".join(sentences[24:32]) + "\n\n",
        "mapping.toml": find_code_blocks("analysis", "toml")[0],
        "lexicons/nouns.csv": find_code_blocks("pooled-labels", "csv")[0],
        "roles.csv": "function,role\nsubj,Agent\nobj,Patient\n",
        "verbs.txt": "dive dove\nfind\n",
    }
    for file_name, text in file_contents.items():
        (directory / file_name).write_text(text, "utf-8")
    return directory


@pytest.fixture
def working_directory(input_directory, tmp_path):
    return shutil.copytree(input_directory, tmp_path / "work")


@pytest.fixture(scope="module")
def fork_server():
    command = [sys.executable, "-m", "tests.compatibility.fork_server"]
    pipe_options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | SUBPROCESS_ENVIRONMENT | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[2], env=environment, **pipe_options
    ) as process:
        yield process


@pytest.fixture
def command_runner(fork_server, site, working_directory, tmp_path):
    """A function that runs one command line, checks its exit code, and returns its output."""

    def run_command(command_words):
        command_words, environment = list(command_words), site.environment | {"HF_HUB_OFFLINE": "1"}
        if "=" in command_words[0]:
            variable_name, _, variable_value = command_words.pop(0).partition("=")
            environment[variable_name] = variable_value.replace("~", str(tmp_path))
        end_index = next(
            (index for index, word in enumerate(command_words) if word in ("|", ">")),
            len(command_words),
        )
        request = {
            "arguments": command_words[1:end_index],
            "environment": environment,
            "directory": str(working_directory),
            "output_prefix": str(tmp_path / "command"),
        }
        print(json.dumps(request), file=fork_server.stdin, flush=True)
        exit_code = int(fork_server.stdout.readline())
        assert exit_code == 0, (
            shlex.join(command_words),
            (tmp_path / "command.err").read_text("utf-8"),
        )
        stdout_text = (tmp_path / "command.out").read_text("utf-8")
        if ">" in command_words:
            assert stdout_text
            (working_directory / command_words[-1]).write_text(stdout_text, "utf-8")
        return stdout_text

    return run_command


def adapt_command(command_words):
    """Return `command_words`, modified to need no terminal, worker or download."""
    if command_words[1] == "export":
        return [STORED_STUDIES.get(word, word) for word in command_words]
    if command_words[1] == "launch" and "--reward" in command_words:
        return [*command_words, "--yes"]
    if command_words[1:3] == ["model", "train"]:
        return [*command_words, "--features", "lexicon,syntax"]
    return command_words


@pytest.mark.parametrize(
    "page_name", [page_name for page_name in MARKDOWN_BY_PAGE if find_commands(page_name)]
)
def test_shell_examples_succeed(page_name, site, command_runner, working_directory, request):
    commands = find_commands(page_name)
    if page_name == "prediction" and not find_spec("torch"):
        pytest.skip("the extra `model` is not installed")
    if page_name in ("mturk", "prolific"):
        request.getfixturevalue(page_name).currency = "GBP"
    if any(command_words[1] in ("export", "backup") for command_words in commands):
        create_database(site, has_studies=True)

    for command_words in commands:
        stdout_text = command_runner(adapt_command(command_words))

        if command_words[1] == "launch" and "--market" not in command_words:
            assert re.search(rf"^Worker link: {site.url}/\S+$", stdout_text, re.MULTILINE)
        if command_words[1] == "extract":
            assert stdout_text.startswith("item\tsentence\troot\thighlight\tspan\tlemma\ttext\n")
        if command_words[1] == "analyze":
            file_names = {path.name for path in (working_directory / "results").iterdir()}
            assert file_names >= {"agreement.csv", "labels.csv", "annotators.csv", "report.html"}


def test_commands_keep_their_options_and_choices():
    options_by_command = json.loads((RELEASE_DIRECTORY / "commands.json").read_text("utf-8"))

    for command, option_names in options_by_command.items():
        help_result = CliRunner().invoke(cli, [*command.split()[1:], "--help"])

        assert help_result.exit_code == 0, command
        help_text = re.sub(r"(?<=\S)-\n\s+", "-", help_result.stdout)
        help_words = set(re.findall(r"[\w-]+", help_text.lower()))
        assert set(option_names.split()) - help_words == set(), command


@pytest.mark.parametrize(
    "page_name",
    [page_name for page_name in MARKDOWN_BY_PAGE if find_code_blocks(page_name, "python")],
)
def test_python_examples_run(page_name, working_directory, monkeypatch):
    monkeypatch.chdir(working_directory)
    namespace = {}

    for code_block in find_code_blocks(page_name, "python"):
        if not code_block.startswith("from decomp."):  # That example uses only another project.
            exec(compile(code_block, f"{page_name}.md", "exec"), namespace)


def test_protocol_examples_load(tmp_path):
    protocol_toml, scales_toml, derived_toml, wording_toml = find_code_blocks("protocols", "toml")
    question_scales = {
        "certain": "commitment",
        "clause": "clause_type",
        "existed_before": "likelihood",
        "existed_after": "likelihood",
    }
    questions_toml = "".join(
        f'[[questions]]\nkey = "{question_key}"\nscale = "{scale}"\n'
        f'text = "{{predicate}}: {question_key}?"\n'
        for question_key, scale in question_scales.items()
    )

    for protocol_source in (
        protocol_toml,
        protocol_toml + scales_toml + questions_toml + derived_toml + wording_toml,
    ):
        (tmp_path / "factuality.toml").write_text(protocol_source, "utf-8")
        assert load_protocol(str(tmp_path / "factuality.toml")).name == "factuality"


def test_sheet_example_yields_its_items(command_runner, working_directory):
    [sheet_text] = find_code_blocks("items", "csv")
    (working_directory / "sheet.csv").write_text(sheet_text, "utf-8")

    stdout_text = command_runner(["crowdsem", "extract", "sheet.csv", "--protocol", "protoroles"])

    assert [line.split("\t")[0] for line in stdout_text.splitlines()] == ["item", "owl-1", "owl-2"]


def test_api_script_runs_a_whole_study(site, working_directory):
    token = create_database(site, has_studies=False).fixture["tokens"]["owner"]
    site.serve()
    command = [sys.executable, "docs/examples/whole_study.py", "corpus.conllu", "output/"]
    popen_options = {"env": site.environment | {"CROWDSEM_TOKEN": token}, "cwd": working_directory}

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, **popen_options
    ) as script_process:
        try:
            first_lines = "".join(script_process.stdout.readline() for _ in range(4))
            Crowd(re.findall(r"Link for \w+: (\S+)", first_lines)).run(3)
            stdout_text, _ = script_process.communicate(timeout=300)
        finally:
            script_process.kill()

    assert script_process.returncode == 0
    assert re.search(r"^particular: alpha = -?[01]\.\d+$", stdout_text, re.MULTILINE)
    labels_csv = (working_directory / "output/labels.csv").read_text("utf-8")
    assert [row["responses"] for row in parse_export("labels", labels_csv)] == ["3"] * 60
    with ZipFile(working_directory / "output/release.zip") as bundle:
        assert bundle.read("data/labels.csv").decode() == labels_csv
