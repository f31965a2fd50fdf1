from analysis.agreement.binary import binary_agreement
from analysis.agreement.models import compute_chance_agreement
from tests.analysis.crowds import RELEASE_PREFIXES, read_genericity_release
from tests.reproduce.markdown import format_number, format_table, join_blocks

TITLE = "2019: bias and agreement (Tables 1 and 2)"
HEADINGS = ["β0", "σ_annotator", "σ_item", "p_e", "κ_low", "κ_high"]
COLUMNS = ["intercept", "sd_annotator", "sd_item", "p_e", "kappa_low", "kappa_high"]
PUBLISHED_FITS = {
    ("argument", "particular"): (0.49, 1.15, 1.76, 0.52, 0.21, 0.77),
    ("argument", "kind"): (-0.31, 1.23, 1.34, 0.51, 0.12, 0.51),
    ("argument", "abstract"): (-1.29, 1.27, 1.70, 0.61, 0.17, 0.80),
    ("predicate", "particular"): (0.98, 0.91, 0.72, 0.58, -0.11, 0.54),
    ("predicate", "dynamic"): (0.24, 0.82, 0.59, 0.51, -0.02, 0.22),
    ("predicate", "hypothetical"): (-0.78, 1.24, 0.90, 0.54, -0.04, 0.60),
}


def format_estimate(estimate):
    point_estimate, lower_bound, upper_bound = map(
        format_number, (estimate.value, estimate.lower, estimate.upper)
    )
    return f"{point_estimate} [{lower_bound}, {upper_bound}]"


def build_markdown(data_directory):
    fits_by_property = {
        (item_kind, property_name): binary_agreement(property_rows)
        for item_kind in RELEASE_PREFIXES
        for property_name, property_rows in read_genericity_release(
            data_directory, item_kind, "dev"
        ).groupby("property")
    }
    chance_rows = [
        [" ".join(fit_key), row[3], compute_chance_agreement(*row[:2])]
        for fit_key, row in PUBLISHED_FITS.items()
    ]
    max_difference = max(
        abs(published_value - computed_value) for _, published_value, computed_value in chance_rows
    )
    fit_rows, interval_rows = [], []
    for fit_key, published_values in PUBLISHED_FITS.items():
        fit = fits_by_property[fit_key]
        fit_rows += [
            [" ".join(fit_key), "paper", *published_values],
            ["", "dev", *map(fit.to_row().get, COLUMNS)],
        ]
        estimates = fit.alpha, fit.kappa_fleiss, fit.kappa_low, fit.kappa_mean, fit.kappa_high
        interval_rows.append([" ".join(fit_key), *map(format_estimate, estimates)])
    return join_blocks(
        """The paper fitted a validation study whose judgments are not public. One column can be
        recomputed exactly: chance agreement follows from the published β0 and σ_annotator.""",
        format_table(
            ["Property", "Paper's p_e", "Ours"],
            [
                [property_name, format_number(p_e), computed_p_e]
                for property_name, p_e, computed_p_e in chance_rows
            ],
            3,
        ),
        f"""The largest difference is {max_difference:.3f}; the paper draws at random and
        prints two decimals. The other columns can only be compared with the same models on other
        judgments: the release's dev split, with three annotators per item.""",
        format_table(["Property", "Data", *HEADINGS], fit_rows),
        "The paper gives no intervals and no α. These are ours on dev, with 95% intervals.",
        format_table(["Property", "α", "Fleiss's κ", "κ_low", "κ_mean", "κ_high"], interval_rows),
    )
