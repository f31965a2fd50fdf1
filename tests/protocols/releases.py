"""Scoring extraction against the items of the public releases."""

from collections import defaultdict
from dataclasses import replace

from protocols.corpus import read_corpus
from protocols.sources import extract_items
from protocols.tables import read_table
from tests.protocols.samples import build_protocol


def compute_scores(extracted_keys, released_keys):
    """Return the precision, recall and F1 of `extracted_keys` against `released_keys`."""
    shared_count = len(set(extracted_keys) & set(released_keys))
    return (
        shared_count / len(extracted_keys),
        shared_count / len(released_keys),
        2 * shared_count / (len(extracted_keys) + len(released_keys)),
    )


def read_sentences_by_id(paths):
    return {sentence.id: sentence for sentence in read_corpus(paths)}


def match_unchanged_sentences(original_sentences, revised_sentences):
    """Return the `revised_sentences` with the same words as in `original_sentences`.

    The keys are the original sentence ids.
    """
    revised_sentences_by_forms = defaultdict(list)
    for sentence in revised_sentences.values():
        revised_sentences_by_forms[_get_forms(sentence)].append(sentence)
    return {
        sentence_id: revised_sentences_by_forms[_get_forms(original_sentence)].pop(0)
        for sentence_id, original_sentence in original_sentences.items()
        if revised_sentences_by_forms[_get_forms(original_sentence)]
    }


def _get_forms(sentence):
    return tuple(word.form for word in sentence.words)


def extract_roots(sentences, kind):
    protocol = build_protocol(kind)
    return {
        (sentence_id, item.root): item
        for sentence_id, sentence in sentences.items()
        for item in extract_items(sentence, protocol)
    }


def read_released_roots(data_directory, kind):
    """Return the spans and highlights in the genericity release, by sentence id and root.

    Reads the release file for the item type `kind` from `data_directory`.
    """
    column_prefix = {"argument": "Arg", "predicate": "Pred"}[kind]
    path = data_directory / f"genericity/{column_prefix.lower()}_long_data.tsv.gz"
    column_names = ["Sentence.ID", f"{column_prefix}.Token", f"{column_prefix}.Span"]
    column_names.append("Ann.Token" if kind == "predicate" else "Arg.Token")
    table = read_table(path, column_names)
    released_roots = defaultdict(lambda: {"span": set(), "highlight": set()})
    for sentence_id, root, span, highlight in zip(
        *(table[column_name].tolist() for column_name in column_names), strict=True
    ):
        released_roots[sentence_id, int(root)]["span"].add(span)
        released_roots[sentence_id, int(root)]["highlight"].add(highlight)
    return dict(released_roots)


def compute_exact_match_rate(extracted_items, released_roots, field_name):
    shared_keys = extracted_items.keys() & released_roots.keys()
    word_ids = {
        root_key: ",".join(map(str, getattr(extracted_items[root_key], field_name)))
        for root_key in shared_keys
    }
    return sum(
        word_ids[root_key] in released_roots[root_key][field_name] for root_key in shared_keys
    ) / len(shared_keys)


def compute_highlight_match_rate(sentences, extracted_items, released_roots):
    """Return the proportion of the `extracted_items` of `sentences` whose highlight equals the
    highlight in `released_roots`.

    The release highlights no particle and no word before a copula, so such words are not compared.
    """
    comparable_items = {}
    for (sentence_id, root_id), item in extracted_items.items():
        sentence = sentences[sentence_id]
        copula_ids = [word.id for word in sentence.get_word(root_id).get_dependents({"cop"})]
        copula_id = next((word_id for word_id in copula_ids if word_id in item.highlight), None)
        word_ids = [
            word_id
            for word_id in item.highlight
            if (
                word_id >= copula_id
                if copula_id
                else word_id == root_id or not _is_particle(sentence, word_id)
            )
        ]
        comparable_items[sentence_id, root_id] = replace(item, highlight=tuple(word_ids))
    return compute_exact_match_rate(comparable_items, released_roots, "highlight")


def _is_particle(sentence, word_id):
    return sentence.get_word(word_id).deprel == "compound:prt"


def extract_pairs(sentences):
    protocol = build_protocol("pair", veridical=True)
    return {
        (sentence_id, item.root, *_get_argument_bounds(item))
        for sentence_id, sentence in sentences.items()
        for item in extract_items(sentence, protocol)
    }


def _get_argument_bounds(item):
    word_ids = item.attributes["argument_span"].split(",")
    return int(word_ids[0]), int(word_ids[-1])


def read_released_pairs(data_directory):
    column_names = ["Sentence.ID", "Pred.Token", "Arg.Tokens.Begin", "Arg.Tokens.End"]
    table = read_table(
        data_directory / "protoroles/protoroles_eng_ud1.2_11082016.tsv.gz", column_names
    )
    pair_rows = table[table["Dataset"] == "bulkfiltered"][column_names].drop_duplicates().to_numpy()
    return {
        (
            sentence_id.replace(" ", " sent_"),
            *(int(token_index) + 1 for token_index in token_indices),
        )
        for sentence_id, *token_indices in pair_rows
    }


def filter_by_sentence(item_keys, sentences):
    return {item_key for item_key in item_keys if item_key[0] in sentences}
