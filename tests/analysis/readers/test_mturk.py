import csv
import json

import pytest

from analysis import read_responses
from analysis.readers.mapping import parse_mapping
from protocols.errors import InputError

MAPPING = """
item = "Input.id{n}"
text = "Input.sentence{n}"
properties.choice = "Answer.Choice{n}"
"""


def build_assignment_row(worker_id, positions=(1, 2), status="Approved", **cell_overrides):
    row = {"HITId": "H1", "AssignmentId": f"A{worker_id}", "WorkerId": worker_id}
    row |= {"AssignmentStatus": status, "WorkTimeInSeconds": "42"}
    for position in positions:
        row |= {
            f"Input.id{position}": f"00{position}",
            f"Input.sentence{position}": f'Say "{position}",\n😀',
        }
        row[f"Answer.Choice{position}"] = str(position % 5 + 1)
    return row | {
        column_name.replace("_", "."): cell for column_name, cell in cell_overrides.items()
    }


@pytest.fixture
def read_batch(tmp_path):
    def write_and_read_batch(assignment_rows, mapping=MAPPING, omitted_prefixes=()):
        """Write `assignment_rows` as MTurk results, and parse them with the TOML `mapping`.

        Columns are sorted, and those that start with one of `omitted_prefixes` are omitted.
        `Approve` and `Reject` occur only in the header.
        """
        column_names = sorted(
            column_name
            for column_name in assignment_rows[0]
            if not column_name.startswith(tuple(omitted_prefixes))
        )
        with (tmp_path / "batch.csv").open("w", encoding="utf-8", newline="") as batch_file:
            writer = csv.writer(batch_file, quoting=csv.QUOTE_ALL)
            writer.writerow([*column_names, "Approve", "Reject"])
            writer.writerows(
                [row[column_name] for column_name in column_names] for row in assignment_rows
            )
        return read_responses(tmp_path / "batch.csv", None, mapping and parse_mapping(mapping))

    return write_and_read_batch


def test_answers_are_matched_to_items_by_column_name_not_position(read_batch):
    table = read_batch([build_assignment_row("W1", range(1, 12))]).table

    assert table["item"].tolist() == [f"00{position}" for position in range(1, 12)]
    assert table["value"].tolist() == [position % 5 + 1 for position in range(1, 12)]
    assert table["position"].tolist() == list(range(1, 12))
    assert table.iloc[9][["hit", "assignment", "annotator", "seconds", "text"]].tolist() == [
        *("H1", "AW1", "W1", 42, 'Say "10",\n😀')
    ]


def test_a_file_without_input_columns_names_what_is_missing(read_batch):
    with pytest.raises(InputError, match=r"missing: Input.id1, Input.id2, .* has Answer.Choice1"):
        read_batch([build_assignment_row("W1")], omitted_prefixes=["Input."])


def test_one_item_column_for_several_answers_is_rejected(read_batch):
    with pytest.raises(InputError, match="cannot be tied to items"):
        read_batch(
            [build_assignment_row("W1")], 'item = "HITId"\nproperties.choice = "Answer.Choice{n}"'
        )


def test_an_item_can_be_its_hit_and_position(read_batch):
    mapping_toml = 'item = ["HITId", "{n}"]\nproperties.choice = "answer.choice{n}"'

    table = read_batch(
        [build_assignment_row("W1")], mapping_toml, omitted_prefixes=["Input."]
    ).table

    assert table["item"].tolist() == ["H1:1", "H1:2"]


def test_without_a_mapping_the_error_lists_the_columns(read_batch):
    with pytest.raises(InputError, match=r"need a column mapping .* Answer\.Choice1"):
        read_batch([build_assignment_row("W1")], None)


def test_rejected_assignments_and_blank_answers_are_omitted_and_reported(read_batch):
    responses = read_batch(
        [
            build_assignment_row("W1", status="Rejected"),
            build_assignment_row("W2", Answer_Choice1="{}"),
            build_assignment_row("W3", Input_id2="", Answer_Choice2=""),
        ]
    )

    assert responses.table[["annotator", "item"]].to_numpy().tolist() == [
        ["W2", "002"],
        ["W3", "001"],
    ]
    assert responses.notes[:-1] == (
        "batch.csv: left out 1 rejected assignment.",
        "batch.csv: left out 1 blank answer.",
    )


def test_an_answer_without_an_item_is_rejected(read_batch):
    with pytest.raises(InputError, match=r"line 2: .* its item's column is empty"):
        read_batch([build_assignment_row("W1", Input_id2="")])


def test_json_form_data_is_expanded_and_values_are_mapped(read_batch):
    form_data = [{"kind": {"does": False, "doesnt": True}, "sure": 0, "other": {"on": True}}]
    mapping_toml = """
        item = "Input.id1"
        properties.kind = { response = "Answer.kind", confidence = "Answer.sure" }
        properties.other = "Answer.other"
        values.response = { does = true, doesnt = false }
        values.confidence = { 0 = 1, 1 = 2 }
    """

    table = read_batch(
        [build_assignment_row("W1", [1], Answer_taskAnswers=json.dumps(form_data))], mapping_toml
    ).table

    assert table["response"].tolist() == ["false", "true"]
    assert table["confidence"].iloc[0] == 1


@pytest.mark.parametrize("form_json", ["[{", "[1]", "7"])
def test_invalid_form_data_is_rejected_with_its_line(read_batch, form_json):
    with pytest.raises(InputError, match=r"line 2: Answer\.taskAnswers .* JSON"):
        read_batch([build_assignment_row("W1", Answer_taskAnswers=form_json)])


@pytest.mark.parametrize(
    ("toml_text", "expected_message"),
    [
        ("item = ", "not valid TOML"),
        ('item = "a"', "properties is missing"),
        (MAPPING + 'colour = "b"', r"line \d: colour is not a known key"),
        ('item = "a{n}{n}"\nproperties.p = "b"', "only once"),
    ],
)
def test_an_invalid_mapping_raises_an_error_with_the_cause(toml_text, expected_message):
    with pytest.raises(InputError, match=f"mapping.toml.*{expected_message}"):
        parse_mapping(toml_text, "mapping.toml")


def test_one_id_for_two_sentences_is_rejected(read_batch):
    assignment_rows = [build_assignment_row("W1"), build_assignment_row("W2", Input_sentence2="No")]

    with pytest.raises(InputError, match=r"line 5: the item '002' is 'No' here, .*csv, line 2"):
        read_batch(assignment_rows)


def test_a_repeated_column_is_an_error_only_if_it_is_mapped(tmp_path):
    path, mapping = tmp_path / "batch.csv", parse_mapping('item = "id"\nproperties.p = "answer"')
    path.write_text("WorkerId,id,answer,text,text,note,note\nW1,a,4,,,,\n")

    assert len(read_responses(path, None, mapping).table) == 1
    path.write_text("WorkerId,id,answer,answer\nW1,a,4,5\n")
    with pytest.raises(InputError, match="two columns are named 'answer'"):
        read_responses(path, None, mapping)


def test_a_mapping_is_never_ignored_in_silence(read_batch, tmp_path):
    long_path = tmp_path / "long.csv"
    long_path.write_text("item,annotator,property,response\n001,w,choice,3\n")
    read_batch([build_assignment_row("W1")])

    with pytest.raises(InputError, match=r"long\.csv: a mapping applies only to MTurk"):
        read_responses(long_path, None, parse_mapping(MAPPING))
    responses = read_responses([long_path, tmp_path / "batch.csv"], None, parse_mapping(MAPPING))

    assert responses.notes[0] == "long.csv: not MTurk batch results, so the mapping is not used."
    long_path.write_text("item,subject,response\n001,w,3\n")
    with pytest.raises(InputError, match="a mapping applies only to MTurk"):
        read_responses(long_path, None, parse_mapping(MAPPING))
