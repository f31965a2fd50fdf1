import pytest

from tests.protocols import releases


@pytest.fixture(scope="module")
def sentence_by_id(data_directory):
    return releases.read_sentences_by_id(
        [data_directory / "ewt/en-ud-train.conllu.gz", data_directory / "ewt/en-ud-dev.conllu"]
    )


@pytest.fixture(scope="module")
def revised_sentence_by_id(data_directory):
    relative_paths = ("ewt/en-ud-dev.conllu", "ewt/en_ewt-ud-dev.conllu")
    return releases.match_unchanged_sentences(
        *(
            releases.read_sentences_by_id([data_directory / relative_path])
            for relative_path in relative_paths
        )
    )


@pytest.mark.parametrize("kind", ["argument", "predicate"])
def test_roots_match_the_genericity_release_in_both_versions_of_ud(
    data_directory, sentence_by_id, revised_sentence_by_id, kind
):
    released_roots = releases.read_released_roots(data_directory, kind)

    extracted_roots, revised_roots = (
        releases.extract_roots(sentence_by_id, kind),
        releases.extract_roots(revised_sentence_by_id, kind),
    )

    assert releases.compute_scores(extracted_roots, released_roots)[2] >= 0.99
    assert releases.compute_exact_match_rate(extracted_roots, released_roots, "span") >= 0.99
    assert (
        releases.compute_highlight_match_rate(sentence_by_id, extracted_roots, released_roots)
        >= 0.999
    )
    assert len(revised_sentence_by_id) > 1900
    assert (
        releases.compute_scores(
            revised_roots, releases.filter_by_sentence(released_roots, revised_sentence_by_id)
        )[2]
        >= 0.97
    )


def test_veridical_pairs_match_the_proto_role_release(data_directory, sentence_by_id):
    assert (
        releases.compute_scores(
            releases.extract_pairs(sentence_by_id), releases.read_released_pairs(data_directory)
        )[2]
        >= 0.98
    )


def test_every_predicate_of_a_treebank_highlights_its_root(revised_sentence_by_id):
    items = releases.extract_roots(revised_sentence_by_id, "predicate").values()

    assert len(items) > 3000
    assert [item.id for item in items if item.root not in item.highlight] == []
