"""Role alignment: the mean rating of the arguments that a role inventory groups together.

Reisinger et al. (2015), section 5.
"""

from dataclasses import dataclass

import pandas as pd

from analysis.papers import get_items
from analysis.papers.categories import normalize_column, parse_category_names
from analysis.responses.columns import map_distinct
from analysis.sections import Section, Table, format_count
from protocols.errors import InputError
from protocols.files import FilePath, quote_value
from protocols.items import GRAMMATICAL_FUNCTIONS
from protocols.tables import read_table
from protocols.tables.columns import MISSING_VALUES, normalize_text, parse_categories, reject_rows
lazy from analysis.papers.figures import draw_role_means

KEY_COLUMNS = ("item", "lemma", "roleset", "arg", "function")
"""The columns by which a table of roles can identify arguments."""
MAX_ROLES = 200
MAX_PLOTTED_ROLES = 30


@dataclass(frozen=True)
class Alignment:
    """The mean responses by role, and the coverage of the role inventory."""

    means: pd.DataFrame
    """The columns role, arguments, property, ratings and mean, by descending `arguments`."""
    matched_count: int
    """The number of items that have a role."""
    item_count: int


def read_roles(path: FilePath) -> pd.DataFrame:
    """Read the column `role` at `path`, keyed by `item` or else by the other KEY_COLUMNS present.

    One key may have several roles. Raises InputError if there is no key column or no role, or if a
    row with a role has an empty or invalid key.
    """
    table = read_table(path, required=["role"], optional=KEY_COLUMNS)
    key_columns = (
        ["item"] if "item" in table else [column for column in KEY_COLUMNS if column in table]
    )
    if not key_columns:
        message = f"no column identifies the arguments; add one or more of {', '.join(KEY_COLUMNS)}"
        raise InputError(message, str(path), table.attrs["header_line"])
    table["role"] = parse_category_names(table, "role")
    table = table[table["role"] != ""]
    if table.empty:
        raise InputError("no row has a role", str(path))
    for key_column in key_columns:
        missing_values = MISSING_VALUES if key_column in ("arg", "roleset") else [""]
        is_missing = normalize_column(table, key_column).isin(missing_values)
        reject_rows(table, is_missing, key_column, "but every row with a role needs one")
    if "function" in key_columns:
        table = table.assign(function=parse_categories(table, "function", GRAMMATICAL_FUNCTIONS))
    roles = _normalize_keys(table, key_columns).assign(role=table["role"])
    roles.attrs = {"file": str(path)}
    return roles.drop_duplicates(ignore_index=True)


def role_alignment(responses: pd.DataFrame, roles: pd.DataFrame) -> Alignment:
    """Return the mean and count of `responses` for each role and property, without N/A ratings.

    `roles` is the result of `read_roles`. An argument with several roles counts under each. Raises
    InputError if no numeric response has a role, or if there are more than MAX_ROLES roles.
    """
    if responses.empty:
        raise InputError("there are no responses to align with roles")
    items = get_items(responses).reset_index()
    item_roles = _match_roles(items, roles)
    role_sizes = item_roles["role"].value_counts()
    if (role_count := len(role_sizes)) > MAX_ROLES:
        message = f"the items have {role_count:,} different roles, and the limit is {MAX_ROLES}"
        raise InputError(message, roles.attrs.get("file"))
    has_value = responses["applicable"] & responses["value"].notna()
    ratings = responses.loc[has_value, ["item", "property", "value"]].merge(item_roles, on="item")
    if ratings.empty:
        raise InputError("the items that have a role have no ratings or true/false answers")
    rating_groups = ratings.groupby(["role", "property"], observed=True)["value"]
    role_order = sorted(role_sizes.index, key=lambda role: (-role_sizes[role], role))
    index_levels = [role_order, list(responses.loc[has_value, "property"].unique())]
    full_index = pd.MultiIndex.from_product(index_levels, names=["role", "property"])
    table = rating_groups.agg(ratings="size", mean="mean").reindex(full_index).reset_index()
    table["ratings"] = table["ratings"].fillna(0).astype(int)
    table.insert(1, "arguments", table["role"].map(role_sizes))
    return Alignment(table, item_roles["item"].nunique(), len(items))


def _match_roles(items: pd.DataFrame, roles: pd.DataFrame) -> pd.DataFrame:
    """Return the columns `item` and `role` of the inner join of `items` with `roles`."""
    key_columns, file_name = list(roles.columns.drop("role")), roles.attrs.get("file")
    if missing_keys := " or ".join(column for column in key_columns if column not in items):
        available_keys = ", ".join(column for column in KEY_COLUMNS if column in items)
        message = f"the responses have no {missing_keys} to match; give roles by {available_keys}"
        raise InputError(message, file_name)
    item_keys = _normalize_keys(items, key_columns)
    matches = item_keys.assign(id=items["item"]).merge(roles, on=key_columns)
    if matches.empty:
        first_keys = (table[key_columns].iloc[0] for table in (roles, item_keys))
        role_key, item_key = (quote_value(" ".join(cells)) for cells in first_keys)
        raise InputError(
            f"no row matches an item by {' and '.join(key_columns)}: "
            f"the table begins with {role_key}, and the responses with {item_key}",
            file_name,
        )
    return pd.DataFrame({"item": matches["id"], "role": matches["role"]})


def _normalize_keys(table: pd.DataFrame, key_columns: list[str]) -> pd.DataFrame:
    """Return the `key_columns` of `table`, normalized for the join."""
    key_table = pd.DataFrame(
        {column: table[column].astype(str).str.strip() for column in key_columns}
    )
    for column in set(key_columns) - {"item"}:
        key_table[column] = map_distinct(key_table[column], normalize_text)
    if "arg" in key_columns:  # PropBank's ARG0 is also written A0, Arg-0 and 0.
        pattern = r"^(?:a(?:rg)?[ -]?)?(\d)(?:[.,]0+)?(?:e\+?0+)?$"
        key_table["arg"] = key_table["arg"].str.replace(pattern, r"\1", regex=True)
    return key_table


def build_alignment_section(alignment: Alignment) -> Section:
    """Return the report section for `alignment`, the result of `role_alignment`."""
    mean_table = alignment.means
    roles, property_names = mean_table["role"].unique(), mean_table["property"].unique()
    role_means, rating_counts = (
        mean_table.pivot(index="role", columns="property", values=column).loc[roles, property_names]
        for column in ("mean", "ratings")
    )
    summary = (
        f"{alignment.matched_count:,} of {format_count(alignment.item_count, 'item')} have a role. "
        "Each value is the mean response for the arguments in a role, without N/A ratings. An "
        "argument with several roles counts under each."
    )
    # Property keys are lowercase, so the columns Role and Arguments cannot collide with one.
    rating_counts.insert(0, "Arguments", mean_table.groupby("role")["arguments"].first())
    tables = (
        Table.from_frame("role-means", "Mean response", role_means.reset_index(names="Role")),
        Table.from_frame("role-counts", "Response counts", rating_counts.reset_index(names="Role")),
    )
    note = f"The {MAX_PLOTTED_ROLES} most frequent roles." if len(roles) > MAX_PLOTTED_ROLES else ""
    figure = draw_role_means(role_means.head(MAX_PLOTTED_ROLES), note)
    return Section("roles", "Alignment with roles", (summary,), tables, (figure,))
