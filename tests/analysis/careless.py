"""A simulated crowd with 10% careless workers, at redundancy 3 with one gold item per HIT."""

import numpy as np
import pandas as pd

from analysis.flags import assess
from analysis.simulation import Traits, simulate_responses
from protocols.loading import load_protocol

SCALES = load_protocol("genericity-argument").properties
# Govindarajan, Van Durme and White (2019), Table 1.
TRAITS = {
    "particular": Traits(0.49, 1.15, 1.76),
    "kind": Traits(-0.31, 1.23, 1.34),
    "abstract": Traits(-1.29, 1.27, 1.70),
}
REDUNDANCY, HIT_SIZE, GOLD_ITEM_COUNT, GOLD_ACCURACY = 3, 10, 30, 0.9


def simulate_careless_crowd(seed, worker_count=120, hits_per_worker=10, correlated_errors=False):
    """Return responses, gold answers, and each worker's behaviour: honest, random or constant.

    Each of `worker_count` workers completes `hits_per_worker` HITs. If `correlated_errors` is true,
    an honest worker's errors on the questions of one gold item are perfectly correlated. `seed`
    seeds the random number generator.
    """
    rng = np.random.default_rng([seed, 2])
    worker_groups = [
        rng.permutation(worker_count).reshape(-1, REDUNDANCY) for _ in range(hits_per_worker)
    ]
    assignments = pd.DataFrame({"annotator": np.concatenate(worker_groups).ravel()})
    assignments["hit"] = assignments.index // REDUNDANCY
    slots = assignments.merge(pd.DataFrame({"position": range(HIT_SIZE)}), "cross")
    slots["item"] = slots["hit"] * HIT_SIZE + slots.pop("position")
    task_rows = simulate_responses(slots, TRAITS, seed=seed)

    gold_values = np.column_stack(
        [
            rng.logistic(rng.normal(traits.intercept, traits.sd_item, GOLD_ITEM_COUNT)) > 0
            for traits in TRAITS.values()
        ]
    )
    gold_orders = rng.permuted(np.tile(np.arange(GOLD_ITEM_COUNT), (worker_count, 1)), axis=1)
    gold_indices = gold_orders[
        assignments["annotator"], assignments.groupby("annotator").cumcount()
    ]
    is_correct = (
        rng.random((len(gold_indices), 1 if correlated_errors else len(TRAITS))) < GOLD_ACCURACY
    )
    gold_rows = [
        assignments.assign(item=-1 - gold_indices, property=property_name, value=gold_responses)
        for property_name, gold_responses in zip(
            TRAITS, (gold_values[gold_indices] == is_correct).T, strict=True
        )
    ]
    response_rows = pd.concat([task_rows, *gold_rows], ignore_index=True)

    behaviours = np.full(worker_count, "honest", dtype=object)
    behaviours[: worker_count // 10] = np.resize(["random", "constant"], worker_count // 10)
    row_behaviours = behaviours[response_rows["annotator"]]
    constant_answers = rng.random((worker_count, len(TRAITS))) < 0.5
    row_constant_answers = constant_answers[
        response_rows["annotator"], pd.factorize(response_rows["property"])[0]
    ]
    response_values = np.select(
        [row_behaviours == "random", row_behaviours == "constant"],
        [rng.random(len(response_rows)) < 0.5, row_constant_answers],
        response_rows["value"].astype(bool),
    )
    response_rows["response"] = np.where(response_values, "true", "false")
    gold_answers = {
        -1 - gold_index: {
            property_name: [str(true_value).lower()]
            for property_name, true_value in zip(TRAITS, row, strict=True)
        }
        for gold_index, row in enumerate(gold_values)
    }
    return (
        response_rows[["annotator", "item", "hit", "property", "response"]],
        gold_answers,
        pd.Series(behaviours),
    )


def flag_simulated_crowds(seeds, with_gold=True, **simulation_options):
    """Return a row per worker and seed in `seeds`, with the behaviour and a column per flag kind.

    Gold items are omitted unless `with_gold`.
    `simulation_options` are passed to `simulate_careless_crowd`.
    """
    worker_tables = []
    for seed in seeds:
        response_rows, gold_answers, behaviours = simulate_careless_crowd(
            seed, **simulation_options
        )
        if not with_gold:
            response_rows, gold_answers = response_rows[response_rows["item"] >= 0], {}
        flags = assess(response_rows, SCALES, gold_answers).flags
        worker_table = behaviours.to_frame("behaviour").assign(seed=seed)
        for flag_kind in ("unvarying", "gold", "agreement"):
            worker_table[flag_kind] = worker_table.index.isin(
                [flag.annotator for flag in flags if flag.kind == flag_kind]
            )
        worker_tables.append(
            worker_table.assign(any=worker_table.index.isin([flag.annotator for flag in flags]))
        )
    return pd.concat(worker_tables)
