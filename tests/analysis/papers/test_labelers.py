import numpy as np
import pandas as pd
import pytest

from analysis.features.lexicons import Lexicons
from analysis.papers.labelers import can_train_labelers, label_protoroles
from analysis.responses import prepare
from protocols.errors import InputError
from tests.analysis.papers.studies import simulate_transitive_study


def train_labelers(frame, **labeler_options):
    responses = prepare(frame)
    return label_protoroles(responses.table, responses.scales, **labeler_options)


def get_accuracy(labeler_results, split="test"):
    return labeler_results.accuracy.set_index(["labeler", "property"])[split]


@pytest.fixture
def unseen_verb_frame():
    """A study in which no verb of dev or test occurs in train."""
    frame = simulate_transitive_study(300, verb_count=24)
    verb_index = frame["lemma"].str.removeprefix("verb").astype(int) % 12
    return frame.assign(split=np.select([verb_index < 2, verb_index < 4], ["dev", "test"], "train"))


def test_each_labeler_learns_only_what_its_features_can_express():
    labeler_results = train_labelers(simulate_transitive_study(400))

    accuracy = get_accuracy(labeler_results)
    assert accuracy["Null", "volition"] == 50
    assert accuracy["Pos", "moves"] < 70
    assert accuracy["Full", "moves"] == 100
    assert accuracy["Full", "volition"] < 70
    assert accuracy["Crossed", "volition"] == 100
    assert labeler_results.split.sizes == {"train": 640, "dev": 80, "test": 80}
    assert labeler_results.split.sampled_splits == ("dev", "test")


def test_not_applicable_is_a_separate_class_and_ratings_are_collapsed():
    frame = simulate_transitive_study().query("property == 'moves'")
    noise = np.random.default_rng(0).integers(2, size=len(frame))
    high_ratings = frame.assign(response=4 + noise)
    high_ratings.loc[high_ratings.index[0], "response"] = 1
    ratings_with_na = frame.assign(response=1, applicable=frame["function"] == "subj")

    assert get_accuracy(train_labelers(high_ratings))["Null", "moves"] > 95
    assert get_accuracy(train_labelers(ratings_with_na))["Null", "moves"] == 50


def test_lexicon_classes_generalize_to_unseen_verbs(unseen_verb_frame):
    classes_by_verb = {f"verb{verb_index}": [f"class{verb_index % 2}"] for verb_index in range(24)}

    lexicon_results = train_labelers(
        unseen_verb_frame, lexicons=Lexicons(classes={"parity": classes_by_verb})
    )

    assert get_accuracy(lexicon_results)["Crossed", "volition"] == 100
    assert get_accuracy(train_labelers(unseen_verb_frame))["Crossed", "volition"] < 75
    assert lexicon_results.split.sampled_splits == ()


def test_vectors_generalize_to_unseen_verbs(unseen_verb_frame, tmp_path):
    vectors_path = tmp_path / "vectors.txt"
    vectors_path.write_text(
        "".join(f"verb{index} {1 if index < 12 else -1} 0.1\n" for index in range(23))
    )
    assert (
        get_accuracy(train_labelers(unseen_verb_frame, vectors=vectors_path))["Full", "moves"]
        == 100
    )

    vectors_path.write_text("other 1 0\n")
    with pytest.raises(InputError, match="none of the verbs"):
        train_labelers(unseen_verb_frame, vectors=vectors_path)


def test_test_split_responses_do_not_affect_tuning(unseen_verb_frame):
    altered_responses = unseen_verb_frame["response"].mask(unseen_verb_frame["split"] == "test", 3)

    original_results, altered_results = (
        train_labelers(unseen_verb_frame),
        train_labelers(unseen_verb_frame.assign(response=altered_responses)),
    )

    assert altered_results.inverse_penalties == original_results.inverse_penalties
    assert get_accuracy(altered_results, "dev").equals(get_accuracy(original_results, "dev"))
    assert (get_accuracy(altered_results) == 0).all()


def test_accuracy_is_invariant_to_row_order():
    frame = simulate_transitive_study(60)
    frame["response"] = np.random.default_rng(0).integers(1, 6, len(frame))

    shuffled_results = train_labelers(frame.sample(frac=1, random_state=0))

    pd.testing.assert_frame_equal(shuffled_results.accuracy, train_labelers(frame).accuracy)


@pytest.mark.parametrize("split", ["train", "dev", "other"])
def test_a_study_with_one_split_is_repartitioned(split):
    labeler_results = train_labelers(simulate_transitive_study(50).assign(split=split))

    assert labeler_results.split.sizes == {"train": 80, "dev": 10, "test": 10}
    assert labeler_results.split.sampled_splits == ("dev", "test")


@pytest.mark.parametrize(
    "frame", [simulate_transitive_study(10), simulate_transitive_study().drop(columns="function")]
)
def test_too_few_items_or_no_functions_raise_input_error(frame):
    responses = prepare(frame)

    assert not can_train_labelers(responses.table, responses.scales)
    with pytest.raises(InputError, match="50 or more arguments"):
        train_labelers(frame)
