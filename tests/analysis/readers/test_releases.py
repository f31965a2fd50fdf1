import pytest

from analysis import read_responses
from analysis.readers.labels import read_labels
from protocols.errors import InputError
from protocols.loading import load_protocol

PREDICATE_RELEASE = """\
Split|Annotator.ID|Sentence.ID|Pred.Token|Ann.Token|Pred.Span|Pred.Lemma|\
Is.Particular|Part.Confidence|Is.Dynamic|Dyn.Confidence|Is.Hypothetical|Hyp.Confidence
dev|7|a.conllu sent_1|3|2,3,4,5|2,3,4,5|able|True|4|False|0|True|2
dev|7|a.conllu sent_1|3|2,3|2,3|able|False|1|False|1|False|1
dev|8|a.conllu sent_2|1|1|1|&#39;s&notes|True|4|True|4|True|4
"""
ARGUMENT_RELEASE = """\
Split|Annotator.ID|Sentence.ID|Arg.Token|\
Is.Particular|Part.Confidence|Is.Kind|Kind.Confidence|Is.Abstract|Abs.Confidence
dev|7|a.conllu sent_1|3|True|4|False|0|True|2
"""
NORMALIZED_RELEASE = """\
Split|Annotator.ID|Sentence.ID|Arg.Token|Arg.Span|Is.Particular.Norm|Is.Kind.Norm|Is.Abstract.Norm
dev|7|a.conllu sent_1|3|2,3|0.5|-1.25|2
dev|8|a.conllu sent_1|3|2,3|0.5|-1.25|2
"""
ROLES_2015 = """\
Split|Sentence.ID|Pred.Token|Arg|Arg.Pos|Roleset|Gram.Func|Property|Response|Applicable
test|0001_2|4|0|0:1,3:2|mend.01|subj|volition|2|False
test|0001_2|4|0|0:1,3:2|mend.01|subj|location_of_event|5|True
"""
ROLES_2016 = """\
Dataset|Split|Annotator.ID|Sentence.ID|Pred.Token|Pred.Lemma|Gram.Func|Arg.Phrase|\
Arg.Tokens.Begin|Arg.Tokens.End|Property|Response|Applicable
pilot|dev|3|a.conllu 12|2|mend|nsubjpass|the net|0|1|volition|1|no
pilot|dev|3|a.conllu 12|2|mend|nsubjpass|the net|0|1|awareness|nan|yes
"""


@pytest.fixture
def write_release(tmp_path):
    def write_file(text, file_name="release.tsv"):
        (tmp_path / file_name).write_text(text.replace("|", "\t"), "utf-8")
        return tmp_path / file_name

    return write_file


def test_genericity_confidence_counts_from_zero(write_release):
    table = read_responses(write_release(ARGUMENT_RELEASE)).table

    assert table[["item", "property", "response", "confidence"]].to_numpy().tolist() == [
        ["a.conllu sent_1:3", "particular", "true", 5],
        ["a.conllu sent_1:3", "kind", "false", 1],
        ["a.conllu sent_1:3", "abstract", "true", 3],
    ]


def test_the_shorter_of_two_spans_has_the_id_that_extraction_gives(write_release):
    items = read_responses(write_release(PREDICATE_RELEASE)).items

    assert items["span"].to_dict() == {
        "a.conllu sent_1:3": "2,3",
        "a.conllu sent_1:3:2,3,4,5": "2,3,4,5",
        "a.conllu sent_2:1": "1",
    }
    assert items["lemma"].iloc[-1] == "'s&notes"


def test_the_2015_release_has_one_annotator_and_keeps_ratings_that_do_not_apply(write_release):
    row = read_responses(write_release(ROLES_2015)).table.iloc[0]

    assert row[["value", "applicable", "annotator", "lemma"]].tolist() == [2, False, "2015", "mend"]
    assert row[["root", "argument_start", "function", "split"]].tolist() == [5, 1, "subj", "test"]


def test_a_protocol_omits_the_releases_other_properties_with_a_note(write_release):
    responses = read_responses(write_release(ROLES_2015), load_protocol("protoroles"))

    assert responses.table["property"].tolist() == ["volition"]
    assert "1 response on properties that are not in protoroles" in responses.notes[0]


def test_the_2016_release_is_renumbered_and_its_unanswered_rows_are_reported(write_release):
    responses = read_responses(write_release(ROLES_2016))

    item_columns = ["item", "sentence", "root", "argument_start", "argument_end", "function"]
    assert responses.table[item_columns].to_numpy().tolist() == [
        ["a.conllu sent_12:3:1-2", "a.conllu sent_12", 3, 1, 2, "subj"]
    ]
    assert responses.notes[:-1] == ("release.tsv: left out 1 row with no response.",)


@pytest.mark.parametrize(
    ("release_text", "expected_message"),
    [
        (
            ARGUMENT_RELEASE.replace("|4|", "|5|"),
            "line 2: Part.Confidence is '5', but .* from 0 to 4",
        ),
        (ARGUMENT_RELEASE.replace("Is.Kind", "Kind"), "line 1: no column is named Is.Kind"),
        (NORMALIZED_RELEASE, "normalized labels, not responses"),
        (ROLES_2015.replace("|2|False", "|6|False"), "line 2: response is '6'"),
        (ROLES_2015.replace("0:1,3:2", "0.041"), "line 2: Arg.Pos is '0.041'"),
        (ROLES_2016.replace("|1|no", "|1|perhaps"), "line 2: applicable is 'perhaps'"),
    ],
)
def test_an_error_names_the_releases_own_column(write_release, release_text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_responses(write_release(release_text))


def test_mixing_argument_and_predicate_files_is_rejected(write_release):
    with pytest.raises(InputError, match="give one at a time"):
        read_responses(
            [write_release(ARGUMENT_RELEASE, "a.tsv"), write_release(PREDICATE_RELEASE, "p.tsv")]
        )


def test_normalized_labels_are_read_once_for_each_item(write_release):
    labels = read_labels(write_release(NORMALIZED_RELEASE))

    assert labels[["property", "label", "root"]].to_numpy().tolist() == [
        ["particular", 0.5, 3],
        ["kind", -1.25, 3],
        ["abstract", 2, 3],
    ]
    assert labels.attrs == {"kind": "argument"}


def test_normalized_labels_include_their_annotator_count(write_release):
    single_annotator_row = "train|9|a.conllu sent_2|1|1|0|0|0\n"

    labels = read_labels(
        write_release(NORMALIZED_RELEASE + single_annotator_row + single_annotator_row)
    ).drop_duplicates("item")

    assert labels[["responses", "annotator"]].to_numpy().tolist() == [[2, ""], [1, "9"]]


def test_an_indirect_object_is_an_object_as_in_extraction(write_release):
    responses = read_responses(write_release(ROLES_2016.replace("nsubjpass", "iobj")))

    assert responses.items["function"].tolist() == ["obj"]


def test_labels_may_be_empty_but_must_not_conflict(write_release):
    text = "item|property|label|applicable\n007|volition||0\ns:2|volition|4.5|1\n"

    assert read_labels(write_release(text))["label"].fillna(-1).tolist() == [-1, 4.5]
    with pytest.raises(InputError, match="line 4: the item 's:2' already has another label"):
        read_labels(write_release(text + "s:2|volition|1|1\n"))


@pytest.mark.parametrize(
    ("relative_path", "response_count", "item_count", "expected_note"),
    [
        ("genericity/arg_long_data.tsv.gz", 3 * (40_868 - 20), 33_646, "60 repeated"),
        ("genericity/pred_long_data.tsv.gz", 3 * (36_543 - 40), 29_995, "120 repeated"),
        ("protoroles/protoroles_eng_pb_08302015.tsv.gz", 175_284, 9_738, ""),
        ("protoroles/protoroles_eng_ud1.2_11082016.tsv.gz", 183_929, 5_560, "5,152 repeated"),
    ],
)
def test_the_public_releases_are_read_unmodified(
    data_directory, relative_path, response_count, item_count, expected_note
):
    responses = read_responses(data_directory / relative_path)

    assert (len(responses.table), len(responses.items)) == (response_count, item_count)
    assert expected_note in " ".join(responses.notes)
