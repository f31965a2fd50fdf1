import numpy as np
import pytest

from analysis.prediction.embeddings import Encoder
from protocols.corpus import read_corpus
from protocols.errors import InputError
from tests.analysis.prediction.toy import NOUNS, require_model_extra, write_encoder
from tests.protocols.samples import format_conllu_row


@pytest.fixture(scope="module")
def load_encoder(tmp_path_factory):
    require_model_extra()
    directory = write_encoder(tmp_path_factory.mktemp("encoder"))
    return lambda *layers, model_name=directory: Encoder(model_name, layers)


@pytest.fixture
def parse_sentences(tmp_path):
    def write_and_parse_corpus(*texts):
        conllu_rows = (
            "".join(
                format_conllu_row(word_id, form, head=int(word_id > 1), deprel="dep")
                for word_id, form in enumerate(text.split(), 1)
            )
            for text in texts
        )
        (tmp_path / "a.conllu").write_text("\n".join(conllu_rows))
        return list(read_corpus([tmp_path / "a.conllu"]))

    return write_and_parse_corpus


def test_a_word_vector_is_the_mean_of_its_token_vectors(load_encoder, parse_sentences):
    import torch
    from transformers import AutoModel, AutoTokenizer

    encoder = load_encoder(2)
    tokens = AutoTokenizer.from_pretrained(encoder.name)("the owls see", return_tensors="pt")
    with torch.no_grad():
        model_output = AutoModel.from_pretrained(encoder.name)(**tokens, output_hidden_states=True)
    _, the_vector, owl_vector, suffix_vector, see_vector, _ = model_output.hidden_states[2][
        0
    ].numpy()

    [(_, vectors)] = encoder.encode_sentences(parse_sentences("the owls see"))

    np.testing.assert_allclose(
        vectors, [the_vector, (owl_vector + suffix_vector) / 2, see_vector], atol=0.05
    )


def test_vectors_are_invariant_to_padding_and_batch_order(load_encoder, parse_sentences):
    encoder = load_encoder()
    sentences = parse_sentences("the cat see a fox see a hen", "owls", "a plan")

    batch_vectors = dict(encoder.encode_sentences(sentences))

    for sentence in sentences:
        [(_, single_vectors)] = encoder.encode_sentences([sentence])
        np.testing.assert_allclose(batch_vectors[sentence], single_vectors, atol=0.05)


def test_every_word_of_a_sentence_longer_than_the_window_gets_its_vector(
    load_encoder, parse_sentences
):
    [(_, vectors)] = load_encoder(0).encode_sentences(parse_sentences(" ".join(NOUNS * 12)))

    noun_means = vectors.astype(float).reshape(12, len(NOUNS), -1).mean(axis=0)
    assert (vectors @ noun_means.T).argmax(axis=1).tolist() == list(range(len(NOUNS))) * 12


def test_a_sentence_is_encoded_once_for_each_choice_of_layers(
    load_encoder, parse_sentences, tmp_path
):
    encoded_sentences = []

    def get_cached_vectors(encoder, sentences):
        encode_sentences = encoder.encode_sentences
        encoder.encode_sentences = lambda cache_misses, progress: encode_sentences(
            encoded_sentences.extend(cache_misses) or cache_misses, progress
        )
        return [vectors for _, vectors in encoder.encode_with_cache(sentences, tmp_path)]

    first_call_vectors = get_cached_vectors(
        load_encoder(1), parse_sentences("the owl", "a cat", "the owl")
    )
    second_call_vectors = get_cached_vectors(load_encoder(1), parse_sentences("a cat", "a fox"))
    get_cached_vectors(load_encoder(2), parse_sentences("a fox"))

    assert [sentence.text for sentence in encoded_sentences] == [
        "the owl",
        "a cat",
        "a fox",
        "a fox",
    ]
    np.testing.assert_array_equal(first_call_vectors[1], second_call_vectors[0])


def test_a_corrupt_cache_raises_input_error(load_encoder, parse_sentences, tmp_path):
    encoder = load_encoder()
    (tmp_path / f"{encoder.fingerprint}.sqlite3").write_text("not a database, by any means")

    with pytest.raises(InputError, match="safe to delete"):
        list(encoder.encode_with_cache(parse_sentences("owls"), tmp_path))


def test_a_missing_layer_or_model_raises_input_error(load_encoder, tmp_path):
    with pytest.raises(InputError, match="from 0 to 3"):
        load_encoder(4)
    with pytest.raises(InputError, match="cannot be loaded"):
        load_encoder(model_name=str(tmp_path))
