"""The payment pages (summary, payout batches, ledger, bonuses) and their forms."""

import re
from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import path
from django.views.decorators.http import require_POST

from annotate.attachments import build_csv_attachment
from annotate.marketplaces.values import format_amount, parse_amount
from annotate.models.studies import Role, Study
from annotate.models.workers import new_token
from annotate.services.payments import bonuses, budget, ledger, payouts, review
from annotate.web.dashboard import common
from annotate.web.dashboard.edit_forms import EditForm
from protocols.errors import InputError

# The label and the condition for each value of the `show` query parameter.
LEDGER_FILTERS = {
    "": ("All", Q()),
    "unpaid": ("Unpaid", ledger.IS_UNPAID),
    "stuck": ("Failed or unknown", ledger.IS_STUCK),
}
LEDGER_ACTIONS = {
    "paid": ledger.mark_payments_paid,
    "retry": ledger.retry_payments,
    "cancel": ledger.cancel_payments,
}
_INTEGER_PATTERN = re.compile(r"[0-9]{1,18}")


class AmountField(forms.CharField):
    """A text field that parses an amount in `currency` to cents, or to None if empty."""

    widget = forms.TextInput(attrs={"inputmode": "decimal", "autocomplete": "off"})
    currency: str | None = None

    def clean(self, value: Any) -> int | None:
        amount_text = super().clean(value)
        try:
            return parse_amount(amount_text, self.currency) if amount_text else None
        except InputError as error:
            raise forms.ValidationError(common.format_error(error)) from None


class MoneyForm(forms.Form):
    """A form whose `AmountField`s use the currency of `study`."""

    def __init__(self, *args: Any, study: Study, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for field in self.fields.values():
            if isinstance(field, AmountField):
                field.currency, field.label = study.currency, f"{field.label} ({study.currency})"


class BudgetForm(MoneyForm, EditForm[Study]):
    """The argument of `set_budget`."""

    budget = AmountField(
        label="Budget",
        required=False,
        help_text="Launches and bonuses cannot exceed it. Empty for no limit.",
    )

    def __init__(self, request: HttpRequest, study: Study) -> None:
        super().__init__(request, study, study, study=study)

    def get_stored_values(self) -> dict[str, Any]:
        return {"budget": "" if self.study.budget is None else format_amount(self.study.budget)}

    def write_values(self, field_values: dict[str, Any], actor: str) -> None:
        budget.set_budget(self.study, field_values["budget"], actor)


class BonusForm(MoneyForm):
    """The arguments of `find_recipients` and `grant_bonus`."""

    workers = forms.CharField(
        label="Workers",
        required=False,
        widget=forms.Textarea({"rows": 3}),
        help_text="Pseudonyms, like w0003, w0007. Or names or IDs, one per line.",
    )
    everyone = forms.BooleanField(label="Everyone with counted work", required=False)
    amount = AmountField(label="Bonus per worker")
    reason = forms.CharField(help_text="Workers receive it if their marketplace supports that.")
    request_key = forms.CharField(widget=forms.HiddenInput, initial=new_token, max_length=64)


def parse_confirmed_total(post_data: Mapping[str, Any]) -> int | None:
    """Return the cents of confirm_total.html's checkbox in `post_data`, or None if unchecked."""
    total_text = str(post_data.get("confirmed_total", ""))
    return int(total_text) if _INTEGER_PATTERN.fullmatch(total_text) else None


def parse_selected_ids(post_data: QueryDict, field_name: str = "chosen") -> list[int]:
    """Return the pks in the fields `field_name` of `post_data`, by default the checked table rows.

    A field can hold several pks, separated by spaces.
    """
    field_values = " ".join(post_data.getlist(field_name)).split()
    return [int(pk) for pk in field_values if _INTEGER_PATTERN.fullmatch(pk)]


@common.study_role_required(Role.VIEWER)
def show_summary_view(request: HttpRequest, study: Study) -> HttpResponse:
    """Show the spending and debts of `study`. An owner's POST sets its budget."""
    if request.method == "POST":
        common.require_role(study, Role.OWNER)
    form = BudgetForm(request, study)
    if form.save_changes():
        return redirect("dashboard:payments", study.key)
    debts = payouts.list_debts(study)
    context = {
        "study": study,
        "form": form,
        "spending": budget.compute_spending(study),
        "marketplace_debt": ledger.summarize_marketplace_debt(study),
        "review_count": review.count_submissions(study, review.AWAITS_REVIEW),
        "timed_out_count": review.count_submissions(study, review.IS_TIMED_OUT_AND_UNPAID),
        "page": common.get_page(request, debts),
        "unbatched_cents": sum(debt.unbatched_cents for debt in debts),
        "payout_batches": payouts.list_payout_batches(study),
    }
    return render(request, "dashboard/money/summary.html", context)


@common.study_role_required(Role.OWNER)
@require_POST
def create_payout_batch_view(request: HttpRequest, study: Study) -> HttpResponse:
    """Create a payout batch from the unbatched debts of `study`."""
    message = "The payout batch is ready. Download it, pay it, then mark it as paid."
    with common.flash_outcome(request, message):
        payouts.create_payout_batch(study, common.get_actor(request))
    return redirect("dashboard:payments", study.key)


@common.study_role_required(Role.OWNER)
def handle_payout_batch_view(request: HttpRequest, study: Study, number: int) -> HttpResponse:
    """Return payout batch `number` as CSV. A POST marks it as paid."""
    payouts.require_payout_batch(study, number)
    if request.method != "POST":
        payout_rows = payouts.list_payout_rows(study, number)
        return build_csv_attachment(f"payments-{number}.csv", payouts.PAYOUT_COLUMNS, payout_rows)
    with common.flash_outcome(request, f"Payout batch {number} is marked as paid."):
        payouts.mark_payout_batch_paid(study, number, common.get_actor(request))
    return redirect("dashboard:payments", study.key)


@common.study_role_required(Role.VIEWER)
def show_ledger_view(request: HttpRequest, study: Study) -> HttpResponse:
    """List the payments of `study`. An owner's POST applies one of LEDGER_ACTIONS."""
    if request.method == "POST":
        common.require_role(study, Role.OWNER)
        with common.flash_outcome(request, "The ledger is updated."):
            if not (apply_action := LEDGER_ACTIONS.get(request.POST.get("action", ""))):
                raise InputError("choose an action for the payments")
            apply_action(study, parse_selected_ids(request.POST), common.get_actor(request))
        return redirect(request.get_full_path())
    filter_name = request.GET.get("show", "")
    _, condition = LEDGER_FILTERS.get(filter_name, LEDGER_FILTERS[""])
    page = common.get_page(request, ledger.list_payments(study, condition))
    context = {
        "study": study,
        "page": page,
        "filter_name": filter_name,
        "filters": LEDGER_FILTERS,
        "actionable_ids": ledger.list_actionable_ids(page),
    }
    return render(request, "dashboard/money/ledger.html", context)


@common.study_role_required(Role.VIEWER)
def download_ledger_view(request: HttpRequest, study: Study) -> HttpResponse:
    """Return the ledger of `study` as CSV."""
    return build_csv_attachment("ledger.csv", ledger.LEDGER_COLUMNS, ledger.iter_ledger_rows(study))


@common.study_role_required(Role.OWNER)
def grant_bonus_view(request: HttpRequest, study: Study) -> HttpResponse:
    """Show the bonus form, then its quote, and grant the bonus on a POST with `grant`."""
    initial_data = {"workers": request.GET.get("workers", "")}
    form = BonusForm(request.POST or None, study=study, initial=initial_data)
    context: dict[str, object] = {"study": study, "form": form}
    if form.is_valid():
        form_data = form.cleaned_data
        with common.capture_form_errors(form):
            worker_text, includes_everyone = form_data["workers"], form_data["everyone"]
            workers = bonuses.find_recipients(study, worker_text, everyone=includes_everyone)
            if "grant" in request.POST:
                bonuses.grant_bonus(
                    study,
                    workers,
                    form_data["amount"],
                    form_data["reason"],
                    common.get_actor(request),
                    request_key=form_data["request_key"],
                    confirmed_total=parse_confirmed_total(request.POST),
                )
                messages.success(request, "The bonus is in the ledger.")
                return redirect("dashboard:ledger", study.key)
            quote = bonuses.quote_bonus(study, workers, form_data["amount"])
            context |= {"quote": quote, "workers": workers}
    return render(request, "dashboard/money/bonus.html", context)


urlpatterns = [
    path("payments/", show_summary_view, name="payments"),
    path("payments/sheets/", create_payout_batch_view, name="create_payout_batch"),
    path("payments/sheets/<int:number>/", handle_payout_batch_view, name="payout_batch"),
    path("payments/bonus/", grant_bonus_view, name="bonus"),
    path("payments/ledger/", show_ledger_view, name="ledger"),
    path("payments/ledger.csv", download_ledger_view, name="ledger_csv"),
]
