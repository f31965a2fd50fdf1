"""The mixed models' estimates against lme4's, on simulated studies with random designs."""

import numpy as np
import pandas as pd

from analysis.agreement.binary import binary_agreement
from analysis.simulation import Crowd, Traits
from tests.analysis.crowds import (
    LME4_TOLERANCES,
    add_ridits,
    find_lme4_mismatches,
    run_lme4,
    simulate_binary,
)

STUDY_COUNT = 100


def simulate_study(seed):
    rng = np.random.default_rng(seed)
    redundancy = int(rng.choice([2, 3, 3, 5, 10]))
    crowd = Crowd(
        annotators=redundancy + int(rng.choice([0, 5, 30, 100])),
        redundancy=redundancy,
        unevenness=rng.uniform(0, 1.5),
    )
    traits = Traits(*rng.uniform([-1.5, 0, 0], [1.5, 1.5, 2]))
    item_count = int(rng.integers(600, 2400)) // redundancy
    table = simulate_binary(item_count, crowd, traits, seed)
    return table.sample(frac=rng.choice([0.7, 1]), random_state=seed).assign(property=f"p{seed}")


def test_studies_with_random_designs_match_lme4(data_directory, record_metric, tmp_path):
    table = add_ridits(pd.concat(map(simulate_study, range(STUDY_COUNT)), ignore_index=True))

    lme4_fits = run_lme4(data_directory, table, tmp_path)
    fits_by_property = {
        property_name: binary_agreement(property_rows)
        for property_name, property_rows in table.groupby("property")
    }

    unconverged_properties = [
        property_name for property_name, fit in fits_by_property.items() if not fit.converged
    ]
    fits_by_property = {
        property_name: fit for property_name, fit in fits_by_property.items() if fit.converged
    }
    estimates = pd.DataFrame(
        {property_name: fit.to_row() for property_name, fit in fits_by_property.items()}
    ).T
    record_metric(
        f"Studies with no converged fit of item effects, of {STUDY_COUNT}",
        len(unconverged_properties),
        "",
    )
    for statistic, tolerance in LME4_TOLERANCES.items():
        max_difference = float((estimates[statistic] - lme4_fits[statistic]).abs().max())
        record_metric(
            f"Largest difference from lme4 in {statistic}, the other studies",
            max_difference,
            maximum=tolerance,
        )
    assert not {
        property_name: mismatches
        for property_name, fit in fits_by_property.items()
        if (mismatches := find_lme4_mismatches(fit, lme4_fits.loc[property_name]))
    }
    # κ > 0.99 exceeds every simulated agreement, so lme4's fits of these studies are degenerate.
    assert (lme4_fits.loc[unconverged_properties, "kappa_mean"] > 0.99).all()
