"""The locks under which researchers change a study.

An archived study rejects changes to its settings, items, batches and workers. Membership changes,
outstanding payments, erasure, link revocation, analyses and exports remain allowed.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from django.core.exceptions import ObjectDoesNotExist
from django.db.models import Model

from annotate.models.studies import Study
from annotate.services.core.database import NotFoundError, lock_study
from protocols.errors import InputError


class ArchivedStudyError(InputError):
    """A change was requested in an archived study."""


def require_not_archived(study_id: int) -> None:
    """Raise ArchivedStudyError if the study with `study_id` is archived."""
    if Study.objects.filter(pk=study_id, archived=True).exists():
        raise ArchivedStudyError("this study is archived; an owner must restore it first")


@contextmanager
def lock_active_study(study_id: int) -> Iterator[None]:
    """Run the block in `lock_study(study_id)`. Raises ArchivedStudyError if the study is
    archived.
    """
    with lock_study(study_id):
        require_not_archived(study_id)
        yield


@contextmanager
def lock_and_reload(study_id: int, instance: Model) -> Iterator[None]:
    """Run the block in `lock_study(study_id)`, after reloading `instance` unless it is unsaved.

    Raises NotFoundError if the row of `instance` has been deleted.
    """
    with lock_study(study_id):
        try:
            if instance.pk:
                instance.refresh_from_db()
        except ObjectDoesNotExist:
            raise NotFoundError(f"The {type(instance).__name__} has been deleted.") from None
        yield
