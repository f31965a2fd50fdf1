import pandas as pd
import pytest

from analysis.features import extract_syntax_features
from analysis.features.parses import add_syntax
from protocols.corpus import read_corpus
from protocols.errors import InputError

CORPUS = """\
# sent_id = story:1
1\tThe\tthe\tDET\tDT\t_\t2\tdet\t_\t_
2\towls\towl\tNOUN\tNNS\tNumber=Plur\t4\tnsubj\t_\t_
3\tmight\tmight\tAUX\tMD\t_\t4\taux\t_\t_
4\tsee\tsee\tVERB\tVB\tVerbForm=Inf\t0\troot\t_\t_
5\tNew York\tNew York\tPROPN\t_\t_\t4\tobj\t_\tSpaceAfter=No
6\t?\t?\tPUNCT\t.\t_\t4\tpunct\t_\t_

"""


@pytest.fixture
def corpus_paths(tmp_path):
    (tmp_path / "a.conllu").write_text(CORPUS)
    return [tmp_path / "a.conllu"]


@pytest.fixture
def sentence(corpus_paths):
    [sentence] = read_corpus(corpus_paths)
    return sentence


def test_noun_features_include_morphology_determiner_and_head(sentence):
    features = set(extract_syntax_features(sentence, 2).split())

    assert {"word=NOUN", "word=Number:Plur", "link=nsubj", "marker=det:the"} <= features
    assert {"head=VERB", "head.lemma=see", "head.marker=might", "end=?"} <= features


def test_verb_features_include_auxiliaries_and_arguments(sentence):
    features = extract_syntax_features(sentence, 4).split()

    assert {"marker=aux:might", "subject=NNS", "dependent.lemma=new_york"} <= set(features)
    assert all("=" in feature for feature in features)
    assert len(features) == len(set(features))


def test_the_argument_features_of_a_pair_are_prefixed(sentence):
    argument_features = set(extract_syntax_features(sentence, 4, 2).split()) - set(
        extract_syntax_features(sentence, 4).split()
    )

    assert {"argument.lemma=owl", "argument.side=nsubj:before"} <= argument_features
    assert all(feature.startswith("argument.") for feature in argument_features)


@pytest.mark.parametrize(
    ("item_columns", "expected_roots"),
    [
        ({"item": "story:1:2"}, (2,)),
        ({"item": "story:1:4:2"}, (4, 2)),
        ({"item": "x", "sentence": "story:1", "root": 4}, (4,)),
        ({"item": "x", "sentence": "a.conllu sent_1", "root": "4", "argument_root": "5"}, (4, 5)),
        ({"item": "x", "sentence": "story:1", "root": 4, "argument_start": 1}, (4, 2)),
    ],
)
def test_an_item_is_matched_by_its_columns_or_its_id(
    corpus_paths, sentence, item_columns, expected_roots
):
    items = add_syntax(pd.DataFrame([item_columns]), corpus_paths)

    assert items["syntax"].tolist() == [extract_syntax_features(sentence, *expected_roots)]


def test_add_syntax_fills_only_empty_cells(corpus_paths):
    items = pd.DataFrame(
        {"item": ["story:1:4:2", "story:1:4:5", "missing"], "lemma": ["", "x", ""]}
    )

    items = add_syntax(items, corpus_paths)

    assert items["lemma"].tolist() == ["see", "x", ""]
    assert items["argument_root"].tolist() == [2, 5, pd.NA]
    assert items["text"][0] == "The [owls] might [see] New York?"
    assert items["syntax"][2] == ""


@pytest.mark.parametrize(
    ("item_id", "expected_message"),
    [("other:2", "none of the items"), ("story:1:9", "has 6 words")],
)
def test_a_mismatched_corpus_raises_input_error(corpus_paths, item_id, expected_message):
    with pytest.raises(InputError, match=expected_message):
        add_syntax(pd.DataFrame({"item": [item_id]}), corpus_paths)
