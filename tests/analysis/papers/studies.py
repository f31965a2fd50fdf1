"""Small synthetic studies with known results."""

import numpy as np
import pandas as pd

from analysis.responses import prepare
from protocols.question_types.rating import RatingScale

FIVE_POINT_SCALE = RatingScale(labels=("",) * 5)


def build_responses(*response_rows):
    """Return the `Responses` that `response_rows` list.

    A row is (item, function, rating, applicable, annotator, property); the last three are optional.
    """
    default_fields = (True, "ann", "volition")
    column_names = ["item", "function", "response", "applicable", "annotator", "property"]
    return prepare(
        pd.DataFrame(
            [(*row, *default_fields[len(row) - 3 :]) for row in response_rows], columns=column_names
        )
    )


def simulate_transitive_study(sentence_count=120, verb_count=6, seed=0):
    """Return a long frame with subject and object ratings for `sentence_count` sentences.

    `volition` is high for the subjects of even-numbered verbs and the objects of odd-numbered
    verbs, so it depends on the interaction of verb and function. `moves` depends only on the verb.
    Each sentence's verb is sampled from `verb_count` verbs using `seed`.
    """
    sentence_verbs = np.random.default_rng(seed).integers(verb_count, size=sentence_count)
    response_rows = [
        {
            "item": f"s{sentence_index}:2:{argument_root}",
            "annotator": "ann",
            "property": property_name,
            "response": rating,
            "applicable": True,
            "lemma": f"verb{verb_index}",
            "function": grammatical_function,
        }
        for sentence_index, verb_index in enumerate(sentence_verbs)
        for grammatical_function, argument_root in (("subj", 1), ("obj", 3))
        for property_name, rating in (
            ("volition", 5 if (verb_index % 2 == 0) == (grammatical_function == "subj") else 1),
            ("moves", 4 if verb_index < verb_count / 2 else 2),
        )
    ]
    return pd.DataFrame(response_rows)


def melt_labels(label_matrix):
    """Return `label_matrix`, of items by properties, in the long format of `Results.labels`."""
    table = label_matrix.rename_axis("item").reset_index()
    return table.melt("item", var_name="property", value_name="label")


def simulate_categories(item_count=120, effect_size=2.0, seed=0):
    """Return two studies' labels and the categories of `item_count` items.

    Each study encodes one bit of the category, as a mean of ±`effect_size` plus standard normal
    noise generated from `seed`.
    """
    rng = np.random.default_rng(seed)
    item_ids = [f"clause {item_index}" for item_index in range(item_count)]
    category_codes = np.arange(item_count) % 4
    categories = pd.Series(
        np.array(["event", "state", "habit", "generic"])[category_codes], item_ids
    )
    labels_by_study = {
        study_name: melt_labels(
            pd.DataFrame(
                {
                    "particular": effect_size * (2 * category_bits - 1)
                    + rng.normal(size=item_count),
                    noise_property: rng.normal(size=item_count),
                },
                item_ids,
            )
        )
        for study_name, category_bits, noise_property in (
            ("nouns", category_codes // 2, "kind"),
            ("verbs", category_codes % 2, "dynamic"),
        )
    }
    return labels_by_study, categories
