"""The base class of the forms that edit stored values, which merges concurrent edits.

A form includes its baseline: a digest of each value that it showed. On save, each field is compared
with its baseline and with the stored value, under the study's lock. A field that the user did not
change keeps its stored value. If both the posted and the stored value have changed, and differ,
that is a conflict: the form reports it and saves nothing.
"""

import hashlib
import html
import secrets
from typing import Any
from urllib.parse import parse_qsl, urlencode

from django import forms
from django.db.models import Model
from django.http import HttpRequest
from django.utils.html import strip_tags

from annotate.models.studies import Study
from annotate.services.core.editing import lock_and_reload
from annotate.web.dashboard.common import capture_form_errors, get_actor

MAX_INLINE_VALUE_LENGTH = 200
MAX_REMEMBERED_FORMS = 20
_FORM_ID_KEY, _SESSION_KEY = "#", "saved_digests"


class EditForm[M: Model](forms.Form):
    """A form that edits `instance`, a row of `study`. A subclass implements `write_values`.

    It is bound to the data of `request` if the method is POST, unless `is_bound` is false.
    `form_options` are passed to `Form`.
    """

    baseline = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(
        self,
        request: HttpRequest,
        study: Study,
        instance: M,
        *,
        is_bound: bool = True,
        **form_options: Any,
    ) -> None:
        self.request, self.study, self.instance = request, study, instance
        self.posted_data = request.POST.copy()
        form_data = self.posted_data if is_bound and request.method == "POST" else None
        super().__init__(form_data, **form_options)
        self.initial = self.get_stored_values() | {"baseline": self._encode_baseline}
        self.conflicting_texts: list[tuple[str, str]] = []
        """The label and the stored value of each conflicting field that is too long to quote."""

    def get_stored_values(self) -> dict[str, Any]:
        """Return the values of `instance` by field name, as the form shows them."""
        return dict(vars(self.instance))

    def write_values(self, field_values: dict[str, Any], actor: str) -> None:
        """Store the cleaned `field_values` through a service. Raises InputError if the service
        rejects them.
        """
        raise NotImplementedError

    def save_changes(self) -> bool:
        """Save the fields that the user changed. Return False if unbound or if there are errors.

        After an error, the form holds the user's changes and the current baseline, so submitting
        it again replaces a conflicting value.
        """
        if not self.is_bound:
            return False
        with lock_and_reload(self.study.pk, self.instance):
            form_id, is_new = self._get_posted_baseline().get(_FORM_ID_KEY), not self.instance.pk
            changed_names = self._merge_stored_values()
            if self.is_valid():
                del self.cleaned_data["baseline"]
                with capture_form_errors(self):
                    self.write_values(self.cleaned_data, get_actor(self.request))
            if form_id and not is_new and not self.errors:
                self._remember_save(form_id, changed_names)
        return not self.errors

    def _get_posted_baseline(self) -> dict[str, str]:
        """Return the posted digests by field name, updated by the earlier saves of this form."""
        baseline = dict(parse_qsl(self.posted_data.get("baseline", "")))
        saved_digests = self.request.session.get(_SESSION_KEY, {})
        return baseline | dict(saved_digests.get(baseline.get(_FORM_ID_KEY), {}))

    def _compute_stored_digests(self) -> dict[str, str]:
        stored_values = self.get_stored_values()
        field_names = [field_name for field_name in self.fields if field_name != "baseline"]
        return {key: _compute_digest(stored_values.get(key)) for key in field_names}

    def _encode_baseline(self) -> str:
        return urlencode(self._compute_stored_digests() | {_FORM_ID_KEY: secrets.token_hex(8)})

    def _merge_stored_values(self) -> list[str]:
        """Replace the unchanged posted values by the stored values, and add an error per conflict.

        Returns the names of the fields that the user changed.
        """
        baseline, stored_digests = self._get_posted_baseline(), self._compute_stored_digests()
        self.initial, changed_names, conflicting_names = self.get_stored_values(), [], []
        for field_name, stored_digest in stored_digests.items():
            baseline_digest = baseline.get(field_name, stored_digest)
            posted_digest = _compute_digest(self[field_name].data)
            if self.fields[field_name].disabled or posted_digest == baseline_digest:
                self.posted_data.setlist(field_name, _list_texts(self.initial.get(field_name)))
                continue
            changed_names.append(field_name)
            if stored_digest not in (baseline_digest, posted_digest):
                conflicting_names.append(field_name)
        self.posted_data["baseline"] = self._encode_baseline()
        for field_name in conflicting_names:
            self._report_conflict(field_name)
        return changed_names

    def _report_conflict(self, field_name: str) -> None:
        """Add an error that gives the stored value of the field `field_name`."""
        label = html.unescape(strip_tags(str(self[field_name].label)))
        choices = getattr(self.fields[field_name], "choices", ())
        label_by_value = {str(choice_value): str(text) for choice_value, text in choices}
        stored_texts = _list_texts(self.initial.get(field_name))
        stored_text = ", ".join(label_by_value.get(text, text) for text in stored_texts)
        change = f"changed to “{stored_text}”" if stored_text else "cleared"
        if "\n" in stored_text or len(stored_text) > MAX_INLINE_VALUE_LENGTH:
            self.conflicting_texts.append((label, stored_text))
            change = "changed to the text below"
        message = f"Nothing was saved: “{label}” was {change} after you opened this form."
        self.add_error(None, f"{message} To replace that, submit your value again.")

    def _remember_save(self, form_id: str, changed_names: list[str]) -> None:
        """Store in the session the digests of the values that the form `form_id` has saved in the
        fields `changed_names`.

        The page can be submitted again, after a preview in another tab or by the Back button. That
        resubmission must not conflict with the form's earlier save.
        """
        with lock_and_reload(self.study.pk, self.instance):
            stored_digests = self._compute_stored_digests()
        digests_by_form = self.request.session.get(_SESSION_KEY, {})
        new_digests = {field_name: stored_digests[field_name] for field_name in changed_names}
        digests_by_form[form_id] = digests_by_form.pop(form_id, {}) | new_digests
        self.request.session[_SESSION_KEY] = dict(
            [*digests_by_form.items()][-MAX_REMEMBERED_FORMS:]
        )


def _list_texts(field_value: object) -> list[str]:
    """Return the stored or posted `field_value` as the values that its widget would post."""
    if field_value is None or field_value is False:
        return []
    return list(map(str, field_value if isinstance(field_value, list) else [field_value]))


def _compute_digest(field_value: object) -> str:
    """Return a hash of `field_value` that ignores order, line endings and outer whitespace."""
    texts = sorted("\n".join(text.strip().splitlines()) for text in _list_texts(field_value))
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:16]
