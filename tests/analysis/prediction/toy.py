"""A synthetic corpus with rule-based labels, and a randomly initialized 3-layer encoder."""

import numpy as np
import pandas as pd
import pytest
lazy import torch
lazy from transformers import BertConfig, BertModel, BertTokenizer

NOUNS = ("owl", "cat", "fox", "hen", "idea", "hope", "fear", "plan")
ANIMALS = NOUNS[:4]
VERBS = ("see", "want", "like")


def require_model_extra():
    """Skip the test unless the packages of the extra `model` are installed."""
    for package_name in ("torch", "transformers", "safetensors"):
        pytest.importorskip(package_name, reason="the extra `model` is not installed")


def write_study(output_directory, sentence_count=120):
    """Write `toy.conllu` and `labels.csv` to `output_directory`, and return the label table.

    The corpus has `sentence_count` sentences. A noun is `definite` if its determiner is "the", and
    `alive` if its lemma is in `ANIMALS`.
    """
    rng = np.random.default_rng(0)
    sentence_blocks, label_rows = [], []
    for sentence_index in range(sentence_count):
        subject_noun, object_noun = rng.choice(NOUNS, 2)
        subject_determiner, object_determiner = rng.choice(["the", "a"], 2)
        words = [
            (subject_determiner, "DET", 2, "det"),
            (subject_noun, "NOUN", 3, "nsubj"),
            (rng.choice(VERBS), "VERB", 0, "root"),
            (object_determiner, "DET", 5, "det"),
            (object_noun, "NOUN", 3, "obj"),
        ]
        conllu_rows = (
            f"{word_id}\t{form}\t{form}\t{pos_tag}\t_\t_\t{head}\t{relation}\t_\t_\n"
            for word_id, (form, pos_tag, head, relation) in enumerate(words, 1)
        )
        sentence_blocks.append(f"# sent_id = s{sentence_index}\n{''.join(conllu_rows)}\n")
        split = ("test", "dev", "train", "train", "train", "train")[sentence_index % 6]
        for root, determiner, noun in (
            (2, subject_determiner, subject_noun),
            (5, object_determiner, object_noun),
        ):
            for property_name, is_true in (
                ("definite", determiner == "the"),
                ("alive", noun in ANIMALS),
            ):
                label = 10 + 2 * is_true + rng.normal(0, 0.2)
                label_rows.append((f"s{sentence_index}:{root}", property_name, label, split))
    (output_directory / "toy.conllu").write_text("".join(sentence_blocks))
    label_table = pd.DataFrame(label_rows, columns=["item", "property", "label", "split"])
    label_table.to_csv(output_directory / "labels.csv", index=False)
    return label_table


def write_encoder(output_directory, seed=0):
    """Save a BERT model to `output_directory`, and return that path as a string.

    The weights are randomly initialized from `seed`, and the context window is 16 tokens.
    """
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "a", "##s", *NOUNS, *VERBS]
    BertTokenizer({token: token_id for token_id, token in enumerate(tokens)}).save_pretrained(
        output_directory
    )
    torch.manual_seed(seed)
    config = BertConfig(
        vocab_size=len(tokens),
        hidden_size=32,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=18,
    )
    BertModel(config).save_pretrained(output_directory)
    return str(output_directory)
