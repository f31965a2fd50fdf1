"""The paths and training arguments of the public genericity release."""

from tests.analysis.crowds import RELEASE_PREFIXES


def get_treebank_paths(data_directory):
    return [data_directory / "ewt/en-ud-train.conllu.gz", data_directory / "ewt/en-ud-dev.conllu"]


def get_labels_path(data_directory, item_kind):
    return data_directory / "genericity" / f"{RELEASE_PREFIXES[item_kind]}_norm_data.tsv.gz"


def build_training_arguments(data_directory, item_kind, output_directory):
    corpus_options = [f"--corpus={path}" for path in get_treebank_paths(data_directory)]
    return [
        "model",
        "train",
        get_labels_path(data_directory, item_kind),
        *corpus_options,
        "--out",
        output_directory,
    ]
