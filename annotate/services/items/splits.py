"""The data splits that were inferred from the names of uploaded files."""

from django.db.models import Max

from annotate.models.jobs import JobState
from annotate.models.studies import Study


def list_split_descriptions(study: Study) -> list[str]:
    """Return a sentence on the split of each file imported into `study`, oldest first.

    The sentences are in the results of the import jobs, and expire with them. Imports from before
    the last removal of all unlaunched items are omitted.
    """
    finished_jobs = study.jobs.filter(state=JobState.DONE)
    removal_jobs = finished_jobs.filter(kind="remove_items").exclude(arguments__has_key="where")
    removal_id = removal_jobs.aggregate(id=Max("pk", default=0))["id"]
    import_jobs = finished_jobs.filter(kind="import_items", pk__gt=removal_id).order_by("pk")
    results = filter(None, import_jobs.values_list("result", flat=True))
    return list(dict.fromkeys(text for result in results for text in result.get("files", ())))
