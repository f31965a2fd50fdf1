"""Protocols and trained models that release 0.1.0 stored still load."""

import csv
import importlib.util
import tomllib

import pytest

from protocols.loading import load_protocol
from tests.compatibility import extract_archive
from tests.compatibility.comparison import assert_contains


def parse_predictions(tsv_text):
    return list(csv.DictReader(tsv_text.splitlines(), delimiter="\t"))


def test_stored_protocols_load(tmp_path):
    protocol_paths = sorted(extract_archive("protocols", tmp_path).glob("protocols/*.toml"))

    assert len(protocol_paths) == 7
    for path in protocol_paths:
        assert load_protocol(str(path)).name == tomllib.loads(path.read_text("utf-8"))["name"]


def test_stored_model_predicts_the_same_values(site, tmp_path):
    for module_name in ("torch", "safetensors"):
        if not importlib.util.find_spec(module_name):
            pytest.skip("the extra `model` is not installed")
    extract_archive("model", tmp_path)
    expected_rows = parse_predictions((tmp_path / "predictions.tsv").read_text("utf-8"))

    prediction_output = site.run(
        "model", "predict", tmp_path / "model", tmp_path / "corpus.conllu"
    ).stdout

    assert expected_rows
    assert_contains(expected_rows, parse_predictions(prediction_output), tolerance=2e-4)
