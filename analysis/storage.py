"""Serialization of tables and sections as strict JSON, for a database or a queue. Pickle is not
used.
"""

import json
from collections.abc import Iterable, Mapping

from pydantic import TypeAdapter
lazy import pandas as pd  # Loading sections must not import pandas.

from analysis.sections import Section, to_python_values

_SECTIONS_ADAPTER = TypeAdapter(tuple[Section, ...])


def dump_tables(tables: Mapping[str, pd.DataFrame]) -> str:
    """Return `tables` as JSON with each column's name, dtype and exact values, but no index."""
    document = {
        table_name: {
            column_name: [str(column.dtype), to_python_values(column)]
            for column_name, column in table.items()
        }
        for table_name, table in tables.items()
    }
    return json.dumps(document, allow_nan=False, separators=(",", ":"))


def load_tables(text: str) -> dict[str, pd.DataFrame]:
    """Return the tables, by name, that `dump_tables` serialized as `text`."""
    return {
        table_name: pd.DataFrame(
            {
                column_name: pd.Series(values, dtype=dtype)
                for column_name, (dtype, values) in columns.items()
            }
        )
        for table_name, columns in json.loads(text).items()
    }


def dump_sections(sections: Iterable[Section]) -> str:
    """Return `sections` as a JSON array."""
    return _SECTIONS_ADAPTER.dump_json(tuple(sections)).decode()


def load_sections(text: str) -> tuple[Section, ...]:
    """Return the sections that `dump_sections` serialized as `text`."""
    return _SECTIONS_ADAPTER.validate_json(text)
