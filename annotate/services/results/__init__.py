"""Analyses, their stored results, and exports.

`frames` and `pipeline` import pandas, so the other modules import them lazily: a web process
reads stored results and never loads the statistics libraries.
"""
