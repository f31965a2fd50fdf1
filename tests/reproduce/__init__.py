"""Recomputes the papers' results from the public data. Run as `python -m tests.reproduce`.

A part is a module with a `TITLE` and a function `build_markdown(data_directory) -> str`, which
returns the body of the section with that title in docs/reproduction.md.
"""
