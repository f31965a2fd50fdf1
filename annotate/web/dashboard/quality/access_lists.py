"""Views for the allow and block lists. They show external ids, so they require the owner role."""

from typing import Any, cast

from django import forms
from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import re_path
from django.views.decorators.http import require_http_methods, require_POST

from annotate.marketplaces import list_marketplaces
from annotate.models.quality import ListKind
from annotate.models.studies import Role, Study
from annotate.services.workers import access_lists
from annotate.web.dashboard import common
from annotate.web.dashboard.common import get_actor, study_role_required


def _list_market_choices() -> list[tuple[str, str]]:
    return [("", "Choose one"), *((market.name, market.label) for market in list_marketplaces())]


class MarketForm(forms.Form):
    """The choice of a marketplace."""

    market = forms.ChoiceField(label="Marketplace", choices=_list_market_choices)


class AddIdsForm(MarketForm):
    """Worker ids to add to the list of one marketplace."""

    ids = forms.CharField(
        label="IDs or names",
        strip=False,
        widget=forms.Textarea({"rows": 4}),
        help_text="One per line: the marketplace’s worker IDs, or the names on invitations.",
    )


class CopyWorkersForm(forms.Form):
    """The arguments of `add_workers_from_study`. `source` is a study that `user` owns."""

    source: forms.ModelChoiceField[Study] = forms.ModelChoiceField(
        None, label="Study", to_field_name="key", empty_label="Choose one"
    )
    group = forms.ChoiceField(
        label="Workers",
        choices=[(key, label) for key, (label, _) in access_lists.WORKER_GROUPS.items()],
    )
    max_count = forms.IntegerField(
        label="Maximum number",
        help_text="The highest correlation with other workers first.",
        required=False,
        min_value=1,
        max_value=access_lists.MAX_ENTRIES,
    )
    min_hit_count = forms.IntegerField(
        label="Minimum HITs submitted", min_value=0, max_value=10**6, initial=1
    )

    def __init__(self, form_data: Any, user: User, kind: str) -> None:
        default_group = "best" if kind == ListKind.ALLOW else "blocked"
        super().__init__(form_data, initial={"group": default_group})
        source_field = cast("forms.ModelChoiceField[Study]", self.fields["source"])
        source_field.queryset = access_lists.list_owned_studies(user)


@study_role_required(Role.OWNER)
@require_http_methods(["GET", "HEAD", "POST"])
def edit_list_view(request: HttpRequest, study: Study, kind: str) -> HttpResponse:
    """Show the `kind` list, and add ids to it from text or from another study."""
    user, is_copy = common.get_user(request), "source" in request.POST
    ids_form = AddIdsForm(request.POST if request.method == "POST" and not is_copy else None)
    copy_form = CopyWorkersForm(request.POST if is_copy else None, user, kind)
    added_count = None
    if ids_form.is_valid():
        market, text = ids_form.cleaned_data["market"], ids_form.cleaned_data["ids"]
        with common.capture_form_errors(ids_form, "ids"):
            added_count = access_lists.add_ids_from_text(study, kind, market, text, user.username)
    if copy_form.is_valid():
        copy_options = copy_form.cleaned_data
        with common.capture_form_errors(copy_form):
            added_count = access_lists.add_workers_from_study(study, kind, user, **copy_options)
    if added_count is not None:
        prefix = f"Added {added_count:,} to" if added_count else "All of them were already on"
        messages.success(request, f"{prefix} the {kind} list.")
        return redirect("dashboard:list", study.key, kind)
    id_counts = access_lists.count_entries(study, kind)
    context = {
        "study": study,
        "kind": kind,
        "ids_form": ids_form,
        "copy_form": copy_form,
        "marketplaces": [(market, id_counts.get(market.name, 0)) for market in list_marketplaces()],
        "page": common.get_page(request, access_lists.list_entries(study, kind)),
    }
    return render(request, "dashboard/quality/access_list.html", context)


@study_role_required(Role.OWNER)
@require_POST
def remove_entry_view(request: HttpRequest, study: Study, kind: str) -> HttpResponse:
    """Remove the posted `id` from the `kind` list, or with `all` clear one marketplace's list."""
    with common.flash_outcome(request, f"Removed from the {kind} list."):
        market = common.get_cleaned_data(MarketForm(request.POST))["market"]
        entry_id = None if "all" in request.POST else request.POST.get("id", "").replace("\0", "")
        access_lists.remove_entries(study, kind, market, entry_id, get_actor(request))
    return redirect("dashboard:list", study.key, kind)


urlpatterns = [
    re_path(r"^(?P<kind>allow|block)/$", edit_list_view, name="list"),
    re_path(r"^(?P<kind>allow|block)/remove/$", remove_entry_view, name="remove_from_list"),
]
