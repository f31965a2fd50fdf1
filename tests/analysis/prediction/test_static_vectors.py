import pytest

from analysis.prediction import embeddings
from analysis.prediction.embeddings import build_vocabulary, read_static_vectors
from protocols.corpus import read_corpus
from protocols.errors import InputError
from tests.protocols.samples import OWLS_CONLLU


@pytest.fixture
def vectors_path(tmp_path):
    return tmp_path / "vectors.txt"


@pytest.mark.parametrize(
    "file_content",
    [
        "owls 1 2\n. . . -0.5 1e-1\n",
        "2 2\nowls 1 2 \n. . . -0.5 1e-1 \n",
        "\ufeffowls\t1\t2\r\n\r\n. . .  -0.5  0.1\r\nowls 3 4",
    ],
)
def test_glove_and_word2vec_formats_give_the_same_vectors(vectors_path, file_content):
    vectors_path.write_text(file_content)

    vectors = read_static_vectors(vectors_path)

    assert vectors.words == ["owls", ". . ."]
    assert vectors.matrix.ravel().tolist() == pytest.approx([1, 2, -0.5, 0.1])


@pytest.mark.parametrize(
    ("file_content", "expected_message"),
    [
        ("a 1 2\nb 1\n", "line 2: 'b' has 1 number"),
        ("a 1 2\nb 0.1 0.2 0.3\n", "line 2: 'b' has 3 numbers"),
        ("a 1 2\nb 1 nan\n", "line 2: the vector of 'b'"),
        ("a 1,5 2\n", "line 1: the vector of 'a'"),
        ("a,1,2\n", "line 1: a line is a word and its numbers"),
        ("\n", "no vectors"),
    ],
)
def test_a_malformed_file_raises_input_error(vectors_path, file_content, expected_message):
    vectors_path.write_text(file_content)

    with pytest.raises(InputError, match=expected_message):
        read_static_vectors(vectors_path)


def test_rare_words_are_kept_only_if_they_are_in_the_vocabulary(
    vectors_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(embeddings, "MAX_FREQUENT_WORDS", 1)
    vectors_path.write_text("the 1 1\nrare 2 2\nowls 3 3\n")
    (tmp_path / "a.conllu").write_text(OWLS_CONLLU)
    [sentence] = read_corpus([tmp_path / "a.conllu"])

    vectors = read_static_vectors(vectors_path, build_vocabulary([sentence]))

    assert vectors.words == ["the", "owls"]
    assert vectors.embed_sentence(sentence).tolist() == [[3, 3], [0, 0], [0, 0]]
