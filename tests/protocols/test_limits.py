"""Input beyond each documented limit is rejected, within limits on memory and CPU time."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import pytest

from protocols.sources import read_items
from tests.protocols.samples import OWLS_CONLLU, build_protocol, build_workbook, format_conllu_row

RESOURCE_LIMITED_SCRIPT = """
import json, resource, sys
from protocols.errors import InputError
from protocols.loading import load_protocol
from protocols.sources import read_items
import protocols.nonce, protocols.sheets, protocols.tables.delimited, protocols.tables.workbook

resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
if sys.platform == "linux":  # macOS does not enforce a cap on memory.
    used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 200_000_000,) * 2)
protocol = load_protocol("genericity-argument")
causes = []
for path in sys.argv[1:]:
    try:
        load_protocol(path) if ".toml" in path else list(read_items([path], protocol))
        causes.append("accepted")
    except InputError as error:
        causes.append(error.cause)
print(json.dumps(causes))
"""


def build_large_gzip(size_megabytes, filler=b"a", prefix=b""):
    return (
        gzip.compress(prefix) + gzip.compress(filler * (1_000_000 // len(filler))) * size_megabytes
    )


def build_large_workbook():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 101_000_000)
    return content.getvalue()


def build_sentence(word_count, get_head):
    return "".join(
        format_conllu_row(word_id, "w", "NOUN", get_head(word_id), "nsubj")
        for word_id in range(1, word_count + 1)
    )


OVERSIZED_INPUTS = {
    "size.conllu.gz": (lambda: build_large_gzip(5000), "1,000 MB"),
    "line.conllu.gz": (lambda: build_large_gzip(300), "100,000 characters"),
    "blank.conllu.gz": (lambda: build_large_gzip(50, b"\n"), "2,000 lines"),
    "comments.conllu.gz": (lambda: build_large_gzip(50, b"# a = b\n"), "2,000 lines"),
    "words.conllu": (
        lambda: build_sentence(50_000, lambda word_id: int(word_id > 1)),
        "1,000 words",
    ),
    "depth.conllu": (lambda: build_sentence(101, lambda word_id: word_id - 1), "100 levels"),
    "text.conllu": (lambda: OWLS_CONLLU.replace("mice", "m" * 10_000), "10,000 characters"),
    "id.conllu": (lambda: f"# sent_id = {'s' * 201}\n{OWLS_CONLLU}", "200 characters"),
    "size.csv.gz": (lambda: build_large_gzip(5000), "500 MB"),
    "rows.csv.gz": (lambda: build_large_gzip(300, b"[a]\n", b"text\n"), "5,000,000 rows"),
    "columns.csv": (lambda: "text" + "," * 10_000, "10,000 columns"),
    "cells.csv": (lambda: "text" + "," * 9_000 + "\n" * 1_000_000, "60,000,000 cells"),
    "cell.csv.gz": (lambda: build_large_gzip(300, b"a", b"text\n"), "1,000,000 characters"),
    "wide.csv.gz": (
        lambda: build_large_gzip(70, b"," * 999 + b"\n", b"item,text\n"),
        "60,000,000 cells",
    ),
    "text.csv": (lambda: "text\n[a]" + "a" * 10_000, "10,000 characters"),
    "size.xlsx": (build_large_workbook, "100 MB"),
    "sheets.xlsx": (lambda: build_workbook(*[[]] * 50), "50 sheets"),
    "size.toml.gz": (lambda: build_large_gzip(5000), "0.25 MB"),
    "brackets.toml": (lambda: "a = " + "[" * 100_000, "20 levels"),
    "dots.toml": (lambda: "a." * 100_000 + "a = 1", "20 levels"),
}


def test_oversized_input_is_rejected_within_the_resource_limits(write_file):
    input_paths = [
        write_file(build_content(), file_name)
        for file_name, (build_content, _) in OVERSIZED_INPUTS.items()
    ]

    process = subprocess.run(
        [sys.executable, "-c", RESOURCE_LIMITED_SCRIPT, *input_paths],
        capture_output=True,
        text=True,
    )

    assert process.returncode == 0, process.stderr
    for (file_name, (_, limit_text)), error_message in zip(
        OVERSIZED_INPUTS.items(), json.loads(process.stdout), strict=True
    ):
        assert "limit of" in error_message, file_name
        assert limit_text in error_message, file_name


@pytest.mark.parametrize(
    ("word_count", "get_head"),
    [(1000, lambda word_id: int(word_id > 1)), (100, lambda word_id: word_id - 1)],
)
def test_a_sentence_at_the_limit_is_read(write_file, word_count, get_head):
    path = write_file(build_sentence(word_count, get_head), "a.conllu")

    assert len(list(read_items([path], build_protocol("argument")))) == word_count
