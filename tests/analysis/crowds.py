"""Judgment tables for statistics tests: simulated, parsed, property-based or from a release."""

import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

from analysis.readers import read_responses
from analysis.ridit import ridit_scores
from analysis.simulation import Crowd, Traits, simulate

RELEASE_PREFIXES = {"argument": "arg", "predicate": "pred"}
LME4_TOLERANCES = {
    "intercept": 0.02,
    "sd_annotator": 0.02,
    "sd_item": 0.02,
    "p_e": 0.01,
    "agree_intercept": 0.02,
    "agree_confidence": 0.05,
    "kappa_low": 0.01,
    "kappa_mean": 0.01,
    "kappa_high": 0.01,
}


def add_ridits(table):
    """Return `table` with its `ridit` column recomputed from `confidence`."""
    return table.assign(ridit=ridit_scores(table, "confidence"))


def simulate_binary(item_count=100, crowd=None, traits=None, seed=0):
    """Return binary judgments of `item_count` items on the property `p`, with ridit scores.

    `crowd`, `traits` and `seed` are passed to `simulate`.
    """
    return add_ridits(simulate(item_count, {"p": traits or Traits()}, crowd, seed=seed))


def simulate_ratings(item_count=100, crowd=None, traits=None, seed=0):
    """Return simulated ratings from 1 to 5 of `item_count` items on the property `p`.

    `crowd`, `traits` and `seed` are passed to `simulate`.
    """
    return simulate(item_count, {"p": traits or Traits()}, crowd, points=range(1, 6), seed=seed)


def parse_judgments(*answer_strings):
    """Parse `answer_strings`, one per annotator: a digit per item, or a dot for no judgment."""
    judgment_rows = [
        (f"item {item_index}", f"annotator {annotator_index}", "p", float(answer))
        for annotator_index, answers in enumerate(answer_strings)
        for item_index, answer in enumerate(answers)
        if answer != "."
    ]
    return pd.DataFrame(judgment_rows, columns=["item", "annotator", "property", "value"])


def shuffle_and_rename(table, seed):
    """Return `table` with rows and ids permuted using `seed`, and the mapping to new item ids."""
    rng = np.random.default_rng(seed)
    id_mappings = {
        column: dict(zip(original_ids, map(str, rng.permutation(len(original_ids))), strict=True))
        for column in ("item", "annotator")
        for original_ids in [table[column].unique()]
    }
    renamed_table = table.assign(
        **{column: table[column].map(id_mapping) for column, id_mapping in id_mappings.items()}
    )
    return renamed_table.sample(frac=1, random_state=rng), id_mappings["item"]


def read_genericity_release(data_directory, item_kind, split=None):
    """Return the responses on `item_kind` in `data_directory`, filtered by `split` if given."""
    table = read_responses(
        data_directory / "genericity" / f"{RELEASE_PREFIXES[item_kind]}_long_data.tsv.gz"
    ).table
    return add_ridits(table[table["split"] == split] if split else table)


def find_lme4_mismatches(agreement, lme4_row):
    """Return the statistics of `agreement` that differ from `lme4_row` beyond the tolerance."""
    statistics_row = agreement.to_row()
    return {
        statistic_name: (statistics_row[statistic_name], lme4_row[statistic_name])
        for statistic_name, tolerance in LME4_TOLERANCES.items()
        if not abs(statistics_row[statistic_name] - lme4_row[statistic_name]) <= tolerance
    }


@st.composite
def draw_study(draw, simulate_table=simulate_binary):
    """Return a study from `simulate_table` with 10% of its judgments missing.

    Hypothesis supplies `draw`, which samples the size, crowd, traits and seed.
    """
    crowd = Crowd(draw(st.integers(5, 20)), draw(st.integers(2, 5)))
    traits = Traits(draw(st.floats(-1, 1)), draw(st.floats(0, 1.5)), draw(st.floats(0, 2)))
    seed = draw(st.integers(0, 10_000))
    return simulate_table(draw(st.integers(30, 90)), crowd, traits, seed).sample(
        frac=0.9, random_state=seed
    )


@st.composite
def draw_tiny_table(draw, answers="01"):
    """Return a table of at most 5 annotators and 14 items, with values from the digits `answers`.

    Hypothesis supplies `draw`. The values may be skewed, and the design may be disconnected.
    """
    table = parse_judgments(*draw(st.lists(st.text(f"{answers}.", max_size=14), max_size=5)))
    confidence_strategy = st.lists(st.integers(1, 5), min_size=len(table), max_size=len(table))
    return add_ridits(table.assign(confidence=np.array(draw(confidence_strategy), dtype=float)))


def run_lme4(data_directory, table, output_directory):
    """Return lme4's statistics for each property of `table`, with the fit duration as `seconds`.

    The R script is located relative to `data_directory`, and its input CSV file is written to
    `output_directory`. Skip the test if `Rscript` is not installed.
    """
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed: install r-cran-lme4")
    responses_path = output_directory / "responses.csv"
    table[["item", "annotator", "property", "response", "confidence"]].to_csv(
        responses_path, index=False
    )
    csv_output = subprocess.check_output(
        ["Rscript", data_directory.parent / "reference" / "glmer.R", responses_path]
    )
    return pd.read_csv(io.BytesIO(csv_output), index_col="property")
