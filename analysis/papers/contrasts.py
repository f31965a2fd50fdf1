"""Subject minus object: the difference in a property's ratings between a verb's subject and its
object.

    d[token] = mean(responses on its subject) − mean(responses on its objects)

The statistic is the mean of d over verb tokens, with a 95% t interval. Reisinger et al. (2015),
sections 4 and 5.
"""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from analysis.papers import get_items, get_verb_tokens, has_grammatical_functions
from analysis.sections import Section, Table
from protocols.nonce import NONCE_PREFIX
lazy from analysis.papers.figures import draw_contrasts

_CONTRAST_COLUMNS = ["items", "property", "n/a", "pairs", "difference"]
_CONTRAST_COLUMNS += ["difference_lower", "difference_upper"]


def subject_minus_object(responses: pd.DataFrame) -> pd.DataFrame:
    """Return the mean difference over the verb tokens in `responses` that have both arguments.

    There is a row for each kind of `items` (corpus or nonce), each `property` with numeric values,
    and each treatment of `n/a` ratings (kept or dropped). `pairs` counts the tokens. A token counts
    once, however many annotators rated it and however many objects it has.
    """
    if not has_grammatical_functions(responses):
        return pd.DataFrame(columns=_CONTRAST_COLUMNS)
    items = get_items(responses)
    item_token, tokens = pd.factorize(get_verb_tokens(items))
    token = item_token[items.index.get_indexer(pd.Index(responses["item"]))]
    property_index, property_names = pd.factorize(responses["property"])
    response_values = responses["value"].to_numpy(float)
    is_subject, is_object = (
        (token >= 0) & ~np.isnan(response_values) & (responses["function"] == function).to_numpy()
        for function in ("subj", "obj")
    )

    def compute_means(mask: np.ndarray) -> np.ndarray:
        """Return the mean of the rows in `mask` by property and token, or NaN if there are none."""
        cell = property_index[mask] * len(tokens) + token[mask]
        cell_counts = np.bincount(cell, minlength=len(property_names) * len(tokens))
        with np.errstate(invalid="ignore"):
            cell_means = np.bincount(cell, response_values[mask], len(cell_counts)) / cell_counts
        return cell_means.reshape(len(property_names), len(tokens))

    row_masks = {"kept": True, "dropped": responses["applicable"].to_numpy(bool)}
    differences = {
        treatment: compute_means(is_subject & mask) - compute_means(is_object & mask)
        for treatment, mask in row_masks.items()
    }
    is_nonce = np.array([token_id.startswith(NONCE_PREFIX) for token_id in tokens], dtype=bool)
    contrast_rows = [
        (item_source, property_name, treatment, *_estimate_mean(difference[index, token_mask]))
        for item_source, token_mask in (("corpus", ~is_nonce), ("nonce", is_nonce))
        for index, property_name in enumerate(property_names)
        if not np.isnan(differences["kept"][index, token_mask]).all()
        for treatment, difference in differences.items()
    ]
    return pd.DataFrame(contrast_rows, columns=_CONTRAST_COLUMNS)


def _estimate_mean(differences: np.ndarray) -> tuple[int, float, float, float]:
    """Return the count, mean and 95% t interval of the `differences` that are not NaN."""
    sample = pd.Series(differences).dropna()
    mean, margin = sample.mean(), stdtrit(len(sample) - 1, 0.975) * sample.sem()
    return len(sample), mean, mean - margin, mean + margin


def build_contrast_section(contrasts: pd.DataFrame) -> Section:
    """Return the report section for `contrasts`, the result of `subject_minus_object`."""
    tables, figures = [], []
    for item_source, contrast_rows in contrasts.groupby("items"):
        indexed_rows = contrast_rows.set_index("property").drop(columns="items")
        table, applicable_table = (
            indexed_rows[indexed_rows["n/a"] == treatment].drop(columns="n/a")
            for treatment in ("kept", "dropped")
        )
        headings = {"property": "Property", "pairs": "Pairs", "difference": "Difference"}
        if table.equals(applicable_table):
            contrast_rows = contrast_rows[contrast_rows["n/a"] == "kept"]
        else:
            table = table.join(applicable_table.add_prefix("applicable_"))
            headings["difference"], headings["applicable_difference"] = "With N/A", "Without N/A"
            headings["applicable_pairs"] = "Pairs without N/A"
        table = table.sort_values("difference", ascending=False).reset_index()
        table_id = f"subject-object-{item_source}"
        title = f"Subject minus object: {item_source} items"
        tables.append(Table.from_frame(table_id, title, table, headings))
        figures.append(draw_contrasts(contrast_rows, f"{table_id}-plot", title))
    method_text = (
        "For each verb token with both a subject and an object, the subject's mean response minus "
        "the object's, averaged over tokens, with a 95% t interval. Properties of proto-agents "
        "lie above 0, and those of proto-patients below (Reisinger et al. 2015)."
    )
    title = "Subject minus object"
    return Section("subject-object", title, (method_text,), tuple(tables), tuple(figures))
