"""Benchmarks of extraction, table input and output, sheets and nonce sentences."""

import gzip
import random
import re

import pytest

from protocols.loading import load_protocol
from protocols.nonce import build_nonce_sheet, nonce_items
from protocols.sources import read_items
from protocols.tables import read_table
from protocols.tables.columns import parse_booleans, parse_identifiers, parse_integers
from protocols.tables.writer import stream_frame, write_table
from tests.protocols import releases
from tests.support.measure import measure_time, run_crowdsem

TRAIN_TREEBANK = "ewt/en_ewt-ud-train.conllu.gz"


def run_extract_command(corpus_path, protocol_name):
    return run_crowdsem("extract", corpus_path, "--protocol", protocol_name)


@pytest.mark.parametrize(
    "protocol_name", ["genericity-argument", "genericity-predicate", "protoroles"]
)
def test_extract_the_training_treebank(data_directory, record_metric, protocol_name):
    elapsed_seconds, _ = run_extract_command(data_directory / TRAIN_TREEBANK, protocol_name)

    record_metric(f"`extract`, training treebank, {protocol_name}", elapsed_seconds, "s", maximum=5)


def test_peak_memory_is_independent_of_corpus_size(data_directory, record_metric, tmp_path):
    treebank_bytes = gzip.decompress((data_directory / TRAIN_TREEBANK).read_bytes())
    tenfold_path = tmp_path / "tenfold.conllu"
    tenfold_path.write_bytes(re.sub(rb"# sent_id.*\n", b"", treebank_bytes) * 10)

    _, baseline_megabytes = run_extract_command(
        data_directory / TRAIN_TREEBANK, "genericity-argument"
    )
    elapsed_seconds, tenfold_megabytes = run_extract_command(tenfold_path, "genericity-argument")

    record_metric("`extract`, ten times the training treebank", elapsed_seconds, "s")
    record_metric("`extract`, peak memory, training treebank", baseline_megabytes, "MB")
    record_metric(
        "`extract`, peak memory, ten times that",
        tenfold_megabytes,
        "MB",
        maximum=1.2 * baseline_megabytes,
    )


def test_extract_from_python(data_directory, record_metric):
    protocol = load_protocol("genericity-argument")

    elapsed_seconds, items = measure_time(
        lambda: list(read_items([data_directory / "ewt/en-ud-dev.conllu"], protocol))
    )

    record_metric(
        f"`read_items`, {len(items):,} items of the development treebank", elapsed_seconds, "s"
    )
    assert items


@pytest.mark.parametrize("row_count", [15_000, 1_500_000])
def test_read_and_write_a_table(record_metric, tmp_path, row_count):
    rng, path = random.Random(0), tmp_path / "responses.csv"
    column_names = ["item", "annotator", "property", "response", "confidence", "text"]
    responses = (
        (
            f"s{row_index // 9}:1",
            rng.randrange(500),
            f"p{row_index % 3}",
            rng.random() < 0.5,
            row_index % 5 + 1,
            "Yes, so.",
        )
        for row_index in range(row_count)
    )
    with path.open("w", encoding="utf-8") as output_file:
        write_table(output_file, column_names, responses)

    def read_and_validate_table():
        table = read_table(path, column_names)
        (
            parse_identifiers(table, "item"),
            parse_booleans(table, "response"),
            parse_integers(table, "confidence"),
        )
        return table

    read_seconds, table = measure_time(read_and_validate_table)
    write_seconds, csv_text = measure_time(lambda: "".join(stream_frame(table)))

    record_metric(f"Read and check a table of {row_count:,} rows", read_seconds, "s")
    record_metric(f"Write a table of {row_count:,} rows", write_seconds, "s")
    assert csv_text == path.read_text("utf-8")


@pytest.mark.parametrize("sentences_per_verb", [10, 4_000])
def test_nonce_sentences_and_sheets(record_metric, tmp_path, sentences_per_verb):
    generation_seconds, items = measure_time(
        lambda: nonce_items(sentences_per_verb=sentences_per_verb)
    )
    path = tmp_path / "nonce.csv"
    path.write_text(build_nonce_sheet(sentences_per_verb=sentences_per_verb), "utf-8")

    read_seconds, extracted_items = measure_time(
        lambda: list(read_items([path], load_protocol("protoroles")))
    )

    record_metric(f"Generate {len(items):,} nonce items", generation_seconds, "s")
    record_metric(f"Read a sheet of {len(items):,} items", read_seconds, "s")
    assert len(extracted_items) == len(items)


def test_agreement_with_the_releases(data_directory, record_metric):
    file_names = ("en-ud-train.conllu.gz", "en-ud-dev.conllu", "en_ewt-ud-dev.conllu")
    train_sentences, dev_sentences, dev_v2_sentences = (
        releases.read_sentences_by_id([data_directory / "ewt" / file_name])
        for file_name in file_names
    )
    sentences_by_version = {
        "1.2": train_sentences | dev_sentences,
        "2.16": releases.match_unchanged_sentences(dev_sentences, dev_v2_sentences),
    }
    released_keys = {
        item_kind: releases.read_released_roots(data_directory, item_kind)
        for item_kind in ("argument", "predicate")
    }
    released_keys["veridical pair"] = releases.read_released_pairs(data_directory)
    for ud_version, sentences in sentences_by_version.items():
        for item_kind, item_keys in released_keys.items():
            is_pair = item_kind == "veridical pair"
            extracted_items = (
                releases.extract_pairs(sentences)
                if is_pair
                else releases.extract_roots(sentences, item_kind)
            )
            scores = releases.compute_scores(
                extracted_items, releases.filter_by_sentence(item_keys, sentences)
            )
            metric_name = (
                f"{item_kind.capitalize()}s, UD {ud_version}, "
                f"{len(sentences):,} sentences: P / R / F1"
            )
            record_metric(metric_name, " / ".join(f"{score:.4f}" for score in scores), "")
            assert scores[2] > 0.9
