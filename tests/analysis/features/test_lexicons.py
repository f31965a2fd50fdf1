import pandas as pd
import pytest

from analysis.features.lexicons import Lexicons, load_lexicons
from analysis.features.matrix import FeatureMatrix, build_item_features, build_lexicon_features
from protocols.errors import InputError


def test_numeric_columns_are_scores_and_text_columns_are_classes(tmp_path):
    (tmp_path / "norms.csv").write_text("Lemma;size;kind\nOwl;1,5;bird\nice cream;4,5;NA\n")
    (tmp_path / "verbs.tsv").write_text("lemma\tclass\nsee\tsee-30.1\nsee\tconsider 29\n")
    (tmp_path / "README.md").write_text("Where these came from.")
    (tmp_path / "._verbs.tsv").write_bytes(b"\0\5")

    assert load_lexicons(tmp_path) == Lexicons(
        scores={"norms.size": {"owl": -0.866025, "ice_cream": 0.866025}},
        classes={
            "norms.kind": {"owl": ["bird"]},
            "verbs.class": {"see": ["consider_29", "see-30.1"]},
        },
    )


def test_scores_are_robust_to_an_outlier(tmp_path):
    (tmp_path / "a.csv").write_text("lemma,size\nant,1\ncafe\u0301,2\ntotal,9000\n")

    size_scores = load_lexicons(tmp_path).scores["a.size"]

    assert size_scores == pytest.approx({"ant": -1.15, "café": 0, "total": 1.15}, abs=0.01)


@pytest.mark.parametrize(
    ("csv_text", "expected_message"),
    [
        ("lemma,size\na,1\nb,2\nc,3.o\n", "line 4: size is '3.o'"),
        ("word,size\na,1\n", "lemma"),
        ("lemma\nowl\n", "needs scores or classes"),
        ("lemma,size\n,1\n", "line 2: lemma is empty"),
    ],
)
def test_a_malformed_lexicon_raises_input_error(tmp_path, csv_text, expected_message):
    (tmp_path / "a.csv").write_text(csv_text)

    with pytest.raises(InputError, match=expected_message):
        load_lexicons(tmp_path)


def test_an_empty_or_missing_directory_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="contains no"):
        load_lexicons(tmp_path)
    with pytest.raises(InputError, match="not a directory"):
        load_lexicons(tmp_path / "absent")


def test_an_item_is_looked_up_by_its_lemma_its_head_and_its_dependents():
    syntax_column = ["dependent.lemma=owl dependent.lemma=idea", "head.lemma=see"]
    items = pd.DataFrame({"lemma": ["See", "owl"], "syntax": syntax_column})
    lexicons = Lexicons({"size": {"owl": 1.0, "idea": -2.0}}, {"frame": {"see": ["a", "b"]}})

    features = build_lexicon_features(build_item_features(items), lexicons)

    feature_table = pd.DataFrame(features.values.toarray(), columns=features.names)
    verb_features, noun_features = (
        row[row != 0].round(2).to_dict() for _, row in feature_table.iterrows()
    )
    assert verb_features == {
        "lemma/frame=a": 0.71,
        "lemma/frame=b": 0.71,
        "dependent.lemma/size=mean": -0.5,
        "dependent.lemma/size=max": 1,
        "dependent.lemma/size=min": -2,
    }
    assert noun_features == {
        "lemma/size=mean": 1,
        "head.lemma/frame=a": 0.71,
        "head.lemma/frame=b": 0.71,
    }


def test_align_columns_drops_unknown_features_and_zeroes_missing_ones():
    features = FeatureMatrix.from_indicators([["a", "new"], ["b"]])

    assert features.align_columns(["b", "absent", "a"]).toarray().tolist() == [[0, 0, 1], [1, 0, 0]]
