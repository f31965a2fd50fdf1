"""Small simulated studies for the tests of the pipeline, the exports and the report."""

from functools import cache

import numpy as np
import pandas as pd

from analysis import analyze, prepare
from analysis.simulation import Crowd, simulate
from protocols.loading import load_protocol, parse_protocol

LONG_COLUMNS = ["item", "annotator", "property", "response"]
MIXED_PROTOCOL = parse_protocol("""
name = "mixed"
title = "Every scale"
instructions = "Answer."
citation = "A test protocol."
items = { kind = "predicate" }
derived = [{ key = "gain", of = "after", minus = "before" }]

[scales]
sure = { type = "binary", true = "does", false = "does not", confidence = {} }
plain = { type = "binary" }
seven = { type = "rating", first = -3, labels = ["never", "", "", "", "", "", "always"], \
not_applicable = "no sense" }
sense = { type = "choice", categories = { event = "An event", state = "A state", none = "Other" } }

[[questions]]
key = "happened"
scale = "sure"
text = "It ___ happen"

[[questions]]
key = "ended"
scale = "plain"
text = "It ended"
when = { happened = true }

[[questions]]
key = "before"
scale = "seven"
text = "Before"

[[questions]]
key = "after"
scale = "seven"
text = "After"

[[questions]]
key = "sense"
scale = "sense"
text = "Which"
""")


def build_binary_frame(item_count=60, properties=("kind", "abstract"), annotator_count=6, seed=0):
    """Return a long frame of binary responses with confidence levels for `item_count` items.

    A crowd of `annotator_count` annotators is simulated on each of `properties`, using `seed`.
    """
    frame = simulate(item_count, list(properties), Crowd(annotators=annotator_count), seed=seed)
    return frame[[*LONG_COLUMNS, "confidence"]]


def build_rating_frame(
    item_count=60, properties=("volition", "awareness"), points=range(1, 6), annotator_count=6
):
    """Return a long frame of applicable ratings on the scale `points` for `item_count` items.

    A crowd of `annotator_count` annotators is simulated on each of `properties`.
    """
    frame = simulate(
        item_count, list(properties), Crowd(annotators=annotator_count), points=list(points)
    )
    return frame[LONG_COLUMNS].assign(applicable=True)


def build_mixed_frame():
    """Return responses to `MIXED_PROTOCOL` with optional columns and one excluded annotator."""
    binary_rows = build_binary_frame(80, ["happened", "ended"])
    binary_rows = binary_rows.assign(
        confidence=binary_rows["confidence"].where(binary_rows["property"] == "happened")
    )
    rating_rows = build_rating_frame(80, ["before", "after", "sense"], range(-3, 4)).drop(
        columns="applicable"
    )
    is_choice = rating_rows["property"] == "sense"
    ratings = rating_rows["response"].astype(int)
    rating_rows.loc[is_choice, "response"] = np.select(
        [ratings < 0, ratings > 0], ["state", "event"], "none"
    )[is_choice]
    rating_rows.loc[~is_choice & (np.arange(len(rating_rows)) % 11 == 0), "response"] = "n/a"
    frame = pd.concat([binary_rows, rating_rows], ignore_index=True)
    item_numbers = pd.Series(pd.factorize(frame["item"], sort=True)[0])
    annotator_ids = sorted(frame["annotator"].unique())
    return frame.assign(
        batch=np.where(item_numbers < 40, "pilot", "main"),
        split=np.where(item_numbers % 8 == 0, "test", "train"),
        lemma="verb" + (item_numbers % 5).astype(str),
        text="It [ran] " + item_numbers.astype(str) + " times.",
        top_up=item_numbers % 20 == 1,
        excluded=frame["annotator"] == annotator_ids[-1],
        unverified=frame["annotator"] == annotator_ids[0],
    )


@cache
def analyze_mixed_study():
    """Return the `Responses` and the `Results` of `build_mixed_frame`, computed once."""
    responses = prepare(build_mixed_frame(), MIXED_PROTOCOL)
    return responses, analyze(responses, title="Mixed", notice="Simulated answers")


def prepare_corpus_responses(frame, protocol_name, **additional_columns):
    """Return `frame` with `additional_columns` as `Responses` to the protocol `protocol_name`.

    Item n is identified as word 4 of corpus sentence n.
    """
    item_numbers = pd.Series(pd.factorize(frame["item"])[0] + 1, frame.index).astype(str)
    sentence_ids = "en-ud-dev.conllu sent_" + item_numbers
    frame = frame.assign(
        item=sentence_ids + ":4", sentence=sentence_ids, root=4, split="dev", **additional_columns
    )
    return prepare(frame, load_protocol(protocol_name))
