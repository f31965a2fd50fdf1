import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from click.testing import CliRunner

from analysis.prediction.predictor import load_predictor, save_predictor
from annotate.cli import cli, model
from tests.analysis.prediction.toy import (
    ANIMALS,
    NOUNS,
    require_model_extra,
    write_encoder,
    write_study,
)

LABEL_ARGUMENTS = "labels.csv --corpus toy.conllu"
TRAIN_COMMAND = f"train {LABEL_ARGUMENTS} --out model --features lexicon,syntax"


def run_model(command_line):
    return CliRunner().invoke(cli, ["model", *command_line.split()])


def read_output_table(command_line):
    cli_result = run_model(command_line)
    assert cli_result.exit_code == 0, (cli_result.output, cli_result.exception)
    return pd.read_csv(io.StringIO(cli_result.stdout), sep="\t")


def read_error_output(command_line):
    cli_result = run_model(command_line)
    assert isinstance(cli_result.exception, SystemExit), cli_result.exception
    return cli_result.stderr


@pytest.fixture(autouse=True)
def labels(tmp_path, monkeypatch):
    require_model_extra()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CROWDSEM_HOME", str(tmp_path / "home"))
    return write_study(tmp_path)


@pytest.fixture(scope="module")
def trained_model(tmp_path_factory):
    """Train a model on all four feature groups, then delete the input files.

    Returns the model directory and the scores on the dev split.
    """
    require_model_extra()
    model_directory, input_directory = (
        tmp_path_factory.mktemp("model"),
        tmp_path_factory.mktemp("inputs"),
    )
    encoder_directory = write_encoder(tmp_path_factory.mktemp("encoder"))
    write_study(input_directory)
    (input_directory / "lexicons").mkdir()
    (input_directory / "lexicons/kinds.csv").write_text(
        "lemma,kind\n" + ",animal\n".join([*ANIMALS, ""])
    )
    (input_directory / "glove.txt").write_text(
        "".join(f"{noun} {index} {index % 2}\n" for index, noun in enumerate(NOUNS))
    )
    scores = read_output_table(
        f"train {input_directory}/labels.csv --corpus {input_directory}/toy.conllu "
        f"--out {model_directory} --encoder {encoder_directory} "
        f"--lexicons {input_directory}/lexicons "
        f"--vectors {input_directory}/glove.txt --cache {input_directory}/cache"
    )
    shutil.rmtree(input_directory)
    return model_directory, scores


def test_a_saved_model_reproduces_its_dev_scores(trained_model):
    model_directory, expected_scores = trained_model

    scores = read_output_table(f"evaluate {model_directory} {LABEL_ARGUMENTS} --split dev")

    assert {model_file_path.name for model_file_path in model_directory.iterdir()} == {
        "model.json",
        "model.safetensors",
    }
    assert set(expected_scores["features"]) == {"lexicon+syntax+vectors+encoder"}
    pd.testing.assert_frame_equal(scores, expected_scores.drop(columns="features"), atol=0.005)


def test_evaluate_scores_the_test_split_and_plots_it(trained_model):
    cli_result = run_model(f"evaluate {trained_model[0]} {LABEL_ARGUMENTS} --plot plot.svg")

    scores = pd.read_csv(io.StringIO(cli_result.stdout), sep="\t", index_col="property")
    assert "40 items of the test split" in cli_result.stderr
    assert (scores["rho"] > 0.95).all()
    assert scores.loc["(all)", "wR1"] > 0.7
    assert "NOUN" in "".join(ElementTree.parse("plot.svg").getroot().itertext())


def test_evaluate_excludes_training_and_tuning_sentences_by_default(trained_model, labels):
    labels.drop(columns="split").to_csv("labels.csv", index=False)
    command_line = f"evaluate {trained_model[0]} {LABEL_ARGUMENTS}"

    assert read_output_table(command_line)["items"][0] == 40
    assert read_output_table(f"{command_line} --split all")["items"][0] == 240


def test_predict_prints_the_table_of_extract_with_a_column_for_each_property(trained_model, labels):
    extract_result = CliRunner().invoke(cli, "extract toy.conllu --protocol genericity-argument")

    prediction_table = read_output_table(f"predict {trained_model[0]} toy.conllu")

    expected_table = pd.read_csv(io.StringIO(extract_result.stdout), sep="\t")
    pd.testing.assert_frame_equal(
        prediction_table.drop(columns=["definite", "alive"]), expected_table
    )
    true_labels = labels[labels["property"] == "alive"].set_index("item")["label"]
    assert (prediction_table.set_index("item")["alive"] - true_labels).abs().mean() < 0.3


def test_a_moved_encoder_is_accepted_and_one_with_other_weights_is_rejected(
    trained_model, tmp_path
):
    command_line = f"predict {trained_model[0]} toy.conllu --encoder"

    assert len(read_output_table(f"{command_line} {write_encoder(tmp_path / 'moved')}")) == 240
    assert "not those that" in read_error_output(
        f"{command_line} {write_encoder(tmp_path / 'other', seed=1)}"
    )


def test_ablation_scores_each_subset_of_the_feature_groups():
    rho_table = read_output_table(f"{TRAIN_COMMAND} --ablate").pivot(
        index="features", columns="property", values="rho"
    )

    assert (rho_table["alive"] > 0.9).to_dict() == {
        "lexicon": True,
        "syntax": False,
        "lexicon+syntax": True,
    }
    assert rho_table.loc["syntax", "definite"] > 0.9 > rho_table.loc["lexicon", "definite"]


def test_the_papers_recipe_is_one_perceptron():
    scores = read_output_table(f"{TRAIN_COMMAND} --recipe paper")

    manifest = json.loads(Path("model/model.json").read_text())
    assert (manifest["networks"], manifest["training"]["recipe"]) == (1, "paper")
    assert (scores["rho"] > 0.8).all()


def test_a_corpus_named_test_is_trained_on_and_then_has_no_unseen_item(labels):
    labels.drop(columns="split").to_csv("labels.csv", index=False)
    Path("toy.conllu").rename("my_test.conllu")
    evaluate_command = "evaluate model labels.csv --corpus my_test.conllu"

    training_log = run_model(TRAIN_COMMAND.replace("toy", "my_test")).stderr

    assert "my_test.conllu: 240 items in the test split" in training_log
    assert "test is not held out" in training_log
    assert "trained or tuned on all these items" in read_error_output(evaluate_command)
    evaluation_log = run_model(f"{evaluate_command} --split all").stderr
    assert "30 items are in tuning sentences, and inflate the scores" in evaluation_log


def test_a_model_that_does_not_record_its_tuning_sentences_excludes_them_too(trained_model, labels):
    predictor = load_predictor(trained_model[0])
    save_predictor(replace(predictor, dev_hashes=None), Path("model"), {})
    labels[labels["split"] != "test"].to_csv("labels.csv", index=False)

    assert "trained or tuned on all" in read_error_output(f"evaluate model {LABEL_ARGUMENTS}")


def test_the_model_is_invariant_to_test_labels_and_row_order(labels):
    read_output_table(TRAIN_COMMAND)
    original_bytes = Path("model/model.safetensors").read_bytes()
    labels.loc[labels["split"] == "test", "label"] *= -1
    labels.sort_values("item", ascending=False, kind="stable").to_csv("labels.csv", index=False)

    read_output_table(TRAIN_COMMAND)

    assert Path("model/model.safetensors").read_bytes() == original_bytes


def test_training_handles_pairs_without_splits_and_with_missing_labels(labels):
    labels["item"] = labels["item"].str.replace(":", ":3:")
    labels.loc[::7, "label"] = None
    labels.loc[len(labels)] = ("missing:3:2", "alive", 1.0, "")
    labels.loc[len(labels)] = ("s1:3:2", "rare", 1.0, "")
    labels.drop(columns="split").to_csv("labels.csv", index=False)

    stderr = run_model(TRAIN_COMMAND).stderr
    prediction_table = read_output_table("predict model toy.conllu")

    assert "1 sentence in 8 is dev" in stderr
    assert "1 of 241 items are not in the corpus" in stderr
    assert "so it is excluded" in stderr
    assert "rare" not in prediction_table
    joined_table = prediction_table.merge(labels[labels["property"] == "definite"], on="item")
    assert set(prediction_table["function"]) == {"subj", "obj"}
    assert joined_table["definite"].corr(joined_table["label"]) > 0.9


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        (f"{TRAIN_COMMAND},vectors", "pass --vectors"),
        (f"{TRAIN_COMMAND},semantics", "list some of lexicon,syntax"),
        (f"{TRAIN_COMMAND} --encoder x", "which --features omits"),
        (f"{TRAIN_COMMAND} --column pooled", "no column named pooled"),
        (f"{TRAIN_COMMAND} --protocol protoroles", "are not pair items"),
        (f"{TRAIN_COMMAND} --out toy.conllu/model", "Not a directory"),
        ("predict . toy.conllu", "there is no model.json"),
        (f"evaluate model {LABEL_ARGUMENTS} --plot a.png", "FILE.svg"),
    ],
)
def test_invalid_options_exit_with_an_error_message(command_line, expected_message):
    assert expected_message in read_error_output(command_line)


def test_too_few_labels_are_rejected(labels):
    labels.head(16).to_csv("labels.csv", index=False)

    assert "definite has 4 labels to train on and 2 in dev" in read_error_output(TRAIN_COMMAND)


def test_the_labels_of_another_protocol_are_rejected(trained_model, labels):
    labels.assign(property="x" + labels["property"]).to_csv("labels.csv", index=False)

    assert "the model predicts definite, alive" in read_error_output(
        f"evaluate {trained_model[0]} {LABEL_ARGUMENTS}"
    )

    verb_labels = labels[labels["item"].str.endswith(":2")]
    verb_labels.assign(item=verb_labels["item"].str.replace(":2", ":3")).to_csv(
        "labels.csv", index=False
    )

    assert "are not argument items" in read_error_output(
        f"evaluate {trained_model[0]} {LABEL_ARGUMENTS}"
    )


@pytest.mark.parametrize(
    ("file_name", "expected_message"),
    [("model.json", "not a crowdsem model"), ("model.safetensors", "is corrupt")],
)
def test_a_truncated_model_file_is_rejected(trained_model, file_name, expected_message):
    model_file_path = Path(shutil.copytree(trained_model[0], "model"), file_name)
    model_file_path.write_bytes(model_file_path.read_bytes()[:-20])

    assert expected_message in read_error_output("predict model toy.conllu")


def test_a_missing_extra_exits_with_the_install_command(monkeypatch):
    monkeypatch.setattr(model, "find_spec", lambda package_name: package_name != "torch")

    assert "needs torch. Run: pip install 'crowdsem[model]'" in read_error_output(TRAIN_COMMAND)


def test_help_loads_neither_torch_nor_django():
    python_source = "import sys, annotate.cli.model; print(*sys.modules)"

    module_names = subprocess.check_output([sys.executable, "-c", python_source], text=True).split()

    assert not {"torch", "django"} & set(module_names)
