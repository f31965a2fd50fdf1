"""Runs full training. Vectors are cached in CROWDSEM_HOME, so only the first run is slow."""

import io
import subprocess
import sys
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from analysis.prediction import DEFAULT_ENCODER
from tests.analysis.prediction.release import build_training_arguments
from tests.reproduce.markdown import format_number, format_table, join_blocks

TITLE = "2019: predicting the labels"

PROPERTIES = {
    "argument": ("particular", "kind", "abstract"),
    "predicate": ("particular", "hypothetical", "dynamic"),
}
# Table 5: ρ for each property, then wR1 in percent.
PUBLISHED_SCORES = {
    "Paper, test: lexicon + syntax": {
        "argument": (0.553, 0.462, 0.526, 12.9),
        "predicate": (0.240, 0.379, 0.371, 6.1),
    },
    "Paper, test: best of any row": {
        "argument": (0.586, 0.489, 0.568, 15.1),
        "predicate": (0.274, 0.435, 0.386, 7.4),
    },
}


def build_run_options(data_directory):
    lexicon_options = ["--lexicons", data_directory / "lexicons"]
    return {
        "Ours, dev: default": [],
        "Ours, dev: default with lexicons": lexicon_options,
        "Ours, dev: lexicon + syntax": [*lexicon_options, "--features", "lexicon,syntax"],
        "Ours, dev: `--recipe paper` with lexicons": [*lexicon_options, "--recipe", "paper"],
    }


def compute_dev_scores(data_directory, item_kind, cli_options):
    with TemporaryDirectory() as output_directory:
        command = [
            sys.executable,
            "-m",
            "annotate",
            *build_training_arguments(data_directory, item_kind, output_directory),
            *cli_options,
        ]
        tsv_output = subprocess.check_output(command)
    scores = pd.read_csv(io.BytesIO(tsv_output), sep="\t", index_col="property")
    return (*scores.loc[list(PROPERTIES[item_kind]), "rho"], 100 * scores.loc["(all)", "wR1"])


def format_score_table(item_kind, scores_by_run):
    score_rows = [
        [run_name, *scores_by_kind[item_kind][:3], format_number(scores_by_kind[item_kind][3], 1)]
        for run_name, scores_by_kind in scores_by_run.items()
    ]
    return format_table(
        [f"{item_kind.title()}s, ρ", *PROPERTIES[item_kind], "wR1, %"], score_rows, decimal_places=3
    )


def build_markdown(data_directory):
    scores_by_run = PUBLISHED_SCORES | {
        run_name: {
            item_kind: compute_dev_scores(data_directory, item_kind, cli_options)
            for item_kind in PROPERTIES
        }
        for run_name, cli_options in build_run_options(data_directory).items()
    }
    mean_rows = [
        [run_name, float(np.mean([scores[:3] for scores in scores_by_kind.values()]))]
        for run_name, scores_by_kind in scores_by_run.items()
    ]
    return join_blocks(
        """`crowdsem model train` on the released labels of the train split. The paper scores the
        test split, which is not in the data used here. Ours are scores on dev, where the settings
        were also chosen, so they run a little high. A ρ on some 3,400 items has a standard error
        of 0.01 to 0.02.""",
        *(format_score_table(item_kind, scores_by_run) for item_kind in PROPERTIES),
        format_table(["All six properties", "Mean ρ"], mean_rows, decimal_places=3),
        f"""The encoder is `{DEFAULT_ENCODER}` where the paper has ELMo, and no row of ours has
        GloVe vectors or the eventivity lexicon. Our lexicon group also holds the lemmas themselves.
        [Prediction](prediction.md) describes the recipes.""",
    )
