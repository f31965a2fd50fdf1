"""Benchmarks of the papers' report sections, and of `crowdsem explore` on small and large input."""

from importlib import import_module
from time import perf_counter

import pandas as pd
import pytest

from analysis.papers.sections import paper_sections
from analysis.pipeline import analyze
from analysis.readers import read_responses
from tests.analysis.papers.studies import simulate_categories
from tests.reproduce.protoroles import RELEASE
from tests.support.measure import run_crowdsem


def time_explore_command(*command_arguments):
    """Run `crowdsem explore` with `command_arguments`, and return the wall-clock seconds."""
    return run_crowdsem("explore", *command_arguments)[0]


def write_resized_release(data_directory, output_directory, copy_count):
    """Write `copy_count` copies of the 2015 release, or only its dev split if `copy_count` is 0.

    The release is read from `data_directory`, and the file is written to `output_directory`.
    Return the file's path and its formatted row count.
    """
    release_table = pd.read_csv(data_directory / RELEASE, sep="\t", dtype=str)
    release_copies = [
        release_table.assign(**{"Sentence.ID": f"{copy_index}_" + release_table["Sentence.ID"]})
        for copy_index in range(copy_count)
    ]
    release_table = (
        pd.concat(release_copies) if copy_count else release_table[release_table["Split"] == "dev"]
    )
    release_table.to_csv(output_directory / "release.tsv", sep="\t", index=False)
    return output_directory / "release.tsv", f"{len(release_table):,} ratings"


@pytest.mark.parametrize("relative_path", ["genericity/arg_long_data.tsv.gz", RELEASE])
def test_paper_section_duration(data_directory, record_metric, relative_path):
    responses = read_responses(data_directory / relative_path)
    labels = analyze(responses).labels
    import_module("analysis.papers.figures")  # A report has loaded Matplotlib by then.

    start_time = perf_counter()
    report_sections = paper_sections(responses.table, labels, {}, responses.scales)
    elapsed_seconds = perf_counter() - start_time

    assert report_sections
    record_metric(
        f"Paper sections of a report, {len(responses.table):,} responses",
        elapsed_seconds,
        "s",
        maximum=1,
    )


# Parsing dominates the duration, so only one of the three commands runs on the tenfold file.
@pytest.mark.parametrize(
    ("copy_count", "command_names"),
    [(1, ["subject-object", "configurations", "roles"]), (10, ["roles"])],
)
def test_protorole_commands(data_directory, record_metric, tmp_path, copy_count, command_names):
    release_path, size_description = write_resized_release(data_directory, tmp_path, copy_count)
    roles_options = ["--roles", data_directory / "protoroles/verbnet_roles.tsv"]
    for command_name in command_names:
        command_options = roles_options if command_name == "roles" else []
        record_metric(
            f"`explore {command_name}`, {size_description}",
            time_explore_command(command_name, release_path, *command_options),
            "s",
        )


@pytest.mark.parametrize("copy_count", [0, 1])
def test_labelers_command_duration(data_directory, record_metric, tmp_path, copy_count):
    release_path, size_description = write_resized_release(data_directory, tmp_path, copy_count)
    elapsed_seconds = time_explore_command(
        "labelers", release_path, "--lexicons", data_directory / "lexicons"
    )
    record_metric(f"`explore labelers`, {size_description}", elapsed_seconds, "s")


def test_correlations_command_duration(data_directory, record_metric, tmp_path):
    labels_path = data_directory / "genericity/arg_norm_data.tsv.gz"
    corpus_options = ["--corpus", data_directory / "ewt/en-ud-train.conllu.gz"]
    record_metric(
        "`explore correlations`, the argument release",
        time_explore_command("correlations", labels_path),
        "s",
    )
    elapsed_seconds = time_explore_command(
        "correlations", labels_path, *corpus_options, "--report", tmp_path / "page.html"
    )
    record_metric("The same with sentences and a page", elapsed_seconds, "s")


@pytest.mark.parametrize("item_count", [400, 4_000])
def test_categories_command_duration(record_metric, tmp_path, item_count):
    labels_by_study, categories = simulate_categories(item_count, effect_size=0.8)
    for study_name, table in labels_by_study.items():
        table.to_csv(tmp_path / f"{study_name}.csv", index=False)
    categories.rename("category").to_csv(tmp_path / "categories.csv", index_label="item")
    label_paths = [tmp_path / f"{study_name}.csv" for study_name in labels_by_study]
    elapsed_seconds = time_explore_command(
        "categories", *label_paths, "--categories", tmp_path / "categories.csv"
    )
    record_metric(f"`explore categories`, {item_count:,} items", elapsed_seconds, "s")
