"""Queries for the workers who are included in a study's results although they are flagged or
unverified.
"""

from annotate.models.studies import Study
from annotate.models.workers import format_pseudonym
from annotate.services.workers.moderation import list_workers


def list_flagged_included_workers(study: Study) -> list[str]:
    """Return the pseudonyms of `study`'s flagged workers who are not excluded, most flags first."""
    workers = list_workers(study, "flagged", "-flag_count").filter(excluded=False)
    return list(map(format_pseudonym, workers.values_list("number", flat=True)))


def count_unverified_workers(study: Study) -> int:
    """Return the number of included workers of `study` who joined by an open link and submitted a
    HIT.
    """
    return study.workers.filter(by_open_link=True, excluded=False, submitted_count__gt=0).count()
