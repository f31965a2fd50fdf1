"""Rename models, fields, constraints and indexes. No stored value changes."""

from django.db import migrations, models
from django.db.migrations.state import ProjectState

RENAMED_MODELS = {"Arrival": "MarketSession", "Event": "AuditEvent", "Visit": "WorkerSession"}
RENAMED_FIELDS = {
    "analysis": {
        "misfits": "format_errors",
        "offers": "available_explorations",
        "stamp": "snapshot_hash",
    },
    "apitoken": {"ending": "suffix"},
    "assessment": {"shared": "shared_item_count"},
    "assignment": {"seated": "holds_slot", "visit": "session"},
    "auditevent": {"at": "created_at"},
    "batch": {"counted": "counted_submissions", "seats": "slot_count"},
    "exclusion": {"at": "created_at"},
    "exploration": {"other_stamp": "other_snapshot_hash", "stamp": "snapshot_hash"},
    "hit": {"free_seats": "free_slots", "seats": "slot_count"},
    "job": {"crashes": "crash_count", "heard_at": "heartbeat_at"},
    "listentry": {"folded": "normalized_id"},
    "marketsession": {"awaited": "awaiting_submission", "visit": "session"},
    "payment": {
        "by_hand": "manual",
        "lookalikes": "preexisting_count",
        "problem": "last_error",
        "sheet": "payout_batch",
    },
    "posting": {"listed_places": "listed_capacity", "places": "capacity", "problem": "last_error"},
    "storedfile": {"stamp": "snapshot_hash"},
    "submission": {"arrival": "market_session", "heard_at": "polled_at", "problem": "last_error"},
    "trial": {"asked": "question_count", "right": "correct_count"},
    "trialitem": {"given": "answers"},
    "worker": {"submitted": "submitted_count"},
    "workersession": {"submitted": "submitted_count"},
}
RELATED_NAMES = {
    "arrival": "market_session",
    "arrivals": "market_sessions",
    "shown": "trial_items",
    "visits": "sessions",
}


class RenameModelsAndFields(migrations.RunSQL):
    """Apply the three mappings above, and remove every `help_text`.

    All changes are in one operation, because Django rebuilds the model classes after each
    operation, which would add a second to the creation of every site.
    """

    def __init__(self) -> None:
        statements = [
            f"ALTER TABLE annotate_{old.lower()} RENAME TO annotate_{new.lower()}"
            for old, new in RENAMED_MODELS.items()
        ]
        for model, fields in RENAMED_FIELDS.items():
            for old, new in fields.items():
                suffix = "_id" if old in ("arrival", "visit") else ""
                statements.append(
                    f'ALTER TABLE annotate_{model} RENAME "{old}{suffix}" TO "{new}{suffix}"'
                )
        super().__init__(tuple(statements))

    def state_forwards(self, app_label: str, state: ProjectState) -> None:
        vars(state).pop("apps", None)
        for old, new in RENAMED_MODELS.items():
            state.rename_model(app_label, old, new)
        for model, fields in RENAMED_FIELDS.items():
            for old, new in fields.items():
                state.rename_field(app_label, model, old, new)
        for model_state in state.models.values():
            for name, field in (
                model_state.fields.items() if model_state.app_label == app_label else ()
            ):
                _, _, arguments, options = field.deconstruct()
                options.pop("help_text", None)
                if options.get("related_name") in RELATED_NAMES:
                    options["related_name"] = RELATED_NAMES[options["related_name"]]
                model_state.fields[name] = type(field)(*arguments, **options)


class Migration(migrations.Migration):
    dependencies = [("annotate", "0001_initial")]

    operations = [
        migrations.RemoveConstraint("batch", "batch_is_not_overfull"),
        migrations.RemoveConstraint("hit", "free_seats_exist"),
        migrations.RemoveConstraint("listentry", "listed_once"),
        migrations.RemoveConstraint("visit", "one_visit_per_submission"),
        migrations.RemoveIndex("hit", "hits_with_seats"),
        migrations.RemoveIndex("visit", "visits_by_address"),
        RenameModelsAndFields(),
        migrations.AddIndex(
            "hit",
            models.Index(
                condition=models.Q(free_slots__gt=0),
                fields=["batch", "id"],
                name="hits_with_free_slots",
            ),
        ),
        migrations.AddIndex(
            "workersession",
            models.Index(fields=["address_hash", "created_at"], name="sessions_by_address"),
        ),
        migrations.AddConstraint(
            "batch",
            models.CheckConstraint(
                condition=models.Q(counted_submissions__lte=models.F("slot_count")),
                name="counted_within_slot_count",
            ),
        ),
        migrations.AddConstraint(
            "hit",
            models.CheckConstraint(
                condition=models.Q(free_slots__lte=models.F("slot_count")),
                name="free_slots_within_slot_count",
            ),
        ),
        migrations.AddConstraint(
            "listentry",
            models.UniqueConstraint(
                fields=("study", "market", "kind", "normalized_id"), name="listed_once"
            ),
        ),
        migrations.AddConstraint(
            "workersession",
            models.UniqueConstraint(
                condition=~models.Q(external_id=""),
                fields=("batch", "external_id", "worker"),
                name="one_session_per_submission",
            ),
        ),
    ]
