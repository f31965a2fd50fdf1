import pandas as pd
import pytest

from analysis.papers.roles import MAX_ROLES, read_roles, role_alignment
from analysis.responses import prepare
from protocols.errors import InputError
from tests.analysis.papers.studies import build_responses

RESPONSE_COLUMNS = ["item", "lemma", "roleset", "arg", "function", "response", "applicable"]
RESPONSE_ROWS = [
    ("a", "eat", "eat.01", "0", "subj", 5, True),
    ("b", "eat", "eat.01", "0", "subj", 4, True),
    ("c", "eat", "eat.01", "0", "subj", 1, False),
    ("d", "eat", "eat.01", "1", "obj", 2, True),
    ("e", "sleep", "sleep.01", "0", "subj", 3, True),
]


@pytest.fixture
def align_roles(tmp_path):
    response_frame = pd.DataFrame(RESPONSE_ROWS, columns=RESPONSE_COLUMNS).assign(
        annotator="ann", property="volition"
    )

    def write_and_align_roles(csv_text, responses=None):
        (tmp_path / "roles.csv").write_text(csv_text, "utf-8")
        table = (responses or prepare(response_frame)).table
        return role_alignment(table, read_roles(tmp_path / "roles.csv"))

    return write_and_align_roles


@pytest.mark.parametrize(
    "csv_text",
    [
        "item,role\na,Agent\nb,Agent\nc,agent. \nd,Patient\ne,\nz,Goal\n",
        "lemma,function,role\neat,subj,Agent\neat,obj,Patient\neat,obj,Patient\n",
        "Role;Lemma;Function;Note\nAgent; Eat ;Subject;\nPatient;eat;OBJECT;x\nNA;sleep;subj;\n",
        "Roleset\tArg\trole\neat.01\t0\tAgent\neat.01\t1.0\tPatient\n",
        "roleset,arg,role\neat.01,ARG0,Agent\neat.01,A1,Patient\n",
    ],
)
def test_means_and_counts_exclude_not_applicable_for_every_key_format(align_roles, csv_text):
    alignment = align_roles(csv_text)

    assert alignment.means.to_numpy().tolist() == [
        ["Agent", 3, "volition", 2, 4.5],
        ["Patient", 1, "volition", 1, 2.0],
    ]
    assert (alignment.matched_count, alignment.item_count) == (4, 5)


def test_an_argument_with_two_roles_counts_under_both(align_roles):
    alignment = align_roles("item,role\nd,Patient\nd,Theme\n")

    assert alignment.means[["role", "mean"]].to_numpy().tolist() == [["Patient", 2], ["Theme", 2]]
    assert alignment.matched_count == 1


def test_a_role_with_only_not_applicable_ratings_has_no_mean(align_roles):
    row = align_roles("item,role\na,Agent\nc,Tool\n").means.set_index("role").loc["Tool"]

    assert row["ratings"] == 0
    assert pd.isna(row["mean"])


@pytest.mark.parametrize(
    ("csv_text", "expected_message"),
    [
        ("item,label\na,Agent\n", "no column is named role"),
        ("verb,role\neat,Agent\n", "line 1: no column identifies the arguments"),
        ("item,role\na,\n", "no row has a role"),
        ("lemma,arg,role\neat,0,Agent\n,1,Patient\n", "line 3: lemma is empty"),
        ("lemma,arg,role\neat,NaN,Agent\n", "line 2: arg is 'NaN'"),
        ("lemma,role\neat,#REF!\n", "line 2: role is '#REF!', which is a spreadsheet's error"),
        ("function,role\nsubj,Agent\nadjunct,Place\n", "line 3: function is 'adjunct'"),
        ("lemma,role\ndrink,Agent\n", "begins with 'drink', and the responses with 'eat'"),
        ("item,role\nc,Agent\n", "have no ratings"),
        (
            "item,role\n" + "".join(f"a,r{index}\n" for index in range(MAX_ROLES + 1)),
            "the limit is",
        ),
    ],
    ids=lambda cell_value: cell_value[:30],
)
def test_an_invalid_role_table_raises_input_error(align_roles, csv_text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        align_roles(csv_text)


def test_a_key_column_missing_from_the_responses_raises_input_error(align_roles):
    with pytest.raises(InputError, match="have no roleset to match; give roles by item, function"):
        align_roles("roleset,function,role\neat.01,subj,Agent\n", build_responses(("a", "subj", 5)))
