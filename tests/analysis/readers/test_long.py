import gzip

import pandas as pd
import pytest

from analysis import read_responses
from protocols.errors import InputError

CLEAN_CSV = """item,annotator,property,response,confidence,split,lemma
007,Zoë,kind,true,5,dev,Größe
007,null,kind,false,2,dev,Größe
s:2,Zoë,kind,false,1,test,None
"""
SPREADSHEET_CSV = (
    "\ufeffPilot results;;;;;;\r\n;;;;;;\r\n"
    "Item;ANNOTATOR; Property ;Response;Confidence;Split;Lemma\r\n"
    "007;Zoë;kind;TRUE;5,0;Dev;Größe\r\n;;;;;;\r\n"
    "007;null;Kind;no;2;dev ;Größe\r\n"
    "s:2;Zoë;kind ;0;1;TEST;None\r\n"
)


def write_file(tmp_path, text, file_name="responses.csv"):
    path = tmp_path / file_name
    path.write_bytes(gzip.compress(text.encode()) if file_name.endswith(".gz") else text.encode())
    return path


def test_ids_and_lemmas_stay_exactly_as_written(tmp_path):
    table = read_responses(write_file(tmp_path, CLEAN_CSV)).table

    assert table[["item", "annotator", "lemma"]].to_numpy().tolist() == [
        ["007", "Zoë", "Größe"],
        ["007", "null", "Größe"],
        ["s:2", "Zoë", "None"],
    ]
    assert table["value"].tolist() == [1, 0, 0]
    assert table["confidence"].tolist() == [5, 2, 1]


@pytest.mark.parametrize(
    ("file_content", "file_name"),
    [(SPREADSHEET_CSV, "saved.csv"), (CLEAN_CSV.replace(",", "\t"), "tabs.tsv.gz")],
)
def test_a_spreadsheet_export_or_gzipped_tsv_reads_like_a_clean_csv(
    tmp_path, file_content, file_name
):
    expected_table = read_responses(write_file(tmp_path, CLEAN_CSV)).table

    pd.testing.assert_frame_equal(
        read_responses(write_file(tmp_path, file_content, file_name)).table, expected_table
    )


def test_files_are_concatenated_and_may_differ_in_their_optional_columns(tmp_path):
    second_csv = "item,annotator,property,response,excluded,root\n007,Zoë,size,4,yes,3\n"

    responses = read_responses(
        [write_file(tmp_path, CLEAN_CSV), write_file(tmp_path, second_csv, "other.csv")]
    )

    assert {property_name: scale.type for property_name, scale in responses.scales.items()} == {
        "kind": "binary",
        "size": "rating",
    }
    assert responses.table["excluded"].tolist() == [False, False, False, True]
    assert responses.table["split"].tolist() == ["dev", "dev", "test", ""]


def test_ids_that_differ_between_files_only_by_spaces_are_rejected(tmp_path):
    second_path = write_file(tmp_path, CLEAN_CSV.replace("null", "null "), "other.csv")

    with pytest.raises(InputError, match=r"other\.csv: annotator is 'null ', which differs"):
        read_responses([write_file(tmp_path, CLEAN_CSV), second_path])


def test_an_error_names_the_file_and_its_own_line(tmp_path):
    invalid_path = write_file(tmp_path, SPREADSHEET_CSV.replace(";no;", ";nein;"), "second.csv")

    with pytest.raises(InputError, match=r"second\.csv, line 6: the response for kind is 'nein'"):
        read_responses([write_file(tmp_path, CLEAN_CSV), invalid_path])


@pytest.mark.parametrize(
    ("file_content", "expected_message"),
    [
        (CLEAN_CSV.splitlines()[0], "no responses below the header"),
        (CLEAN_CSV.replace("annotator", "worker"), "line 1: no column is named annotator"),
        (CLEAN_CSV.replace("response", "answer"), "line 1: no column is named response"),
        ("a,b\n1,2\n", "no header .* item, annotator, property, response"),
    ],
)
def test_a_file_without_a_response_table_is_rejected(tmp_path, file_content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_responses(write_file(tmp_path, file_content))
