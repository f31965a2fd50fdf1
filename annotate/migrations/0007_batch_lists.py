"""Record which batches assigned their items to HITs at random, and from which set of candidate
items.
"""

from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps


def assign_list_numbers(apps: StateApps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Set the `list_number` of each launched batch in `apps` to its batch number.

    Top-ups are skipped, and so are imported batches, which are on MTurk and have no recruitment.
    """
    batches = apps.get_model("annotate", "Batch").objects.filter(top_up=False)
    batches.exclude(market="mturk", recruitment=None).update(list_number=models.F("number"))


class Migration(migrations.Migration):
    dependencies = [("annotate", "0006_payment_deadline")]

    operations = [
        migrations.AddField(
            "batch", "list_number", models.PositiveIntegerField(null=True, blank=True)
        ),
        migrations.AddField(
            "batch", "remainder_hash", models.CharField(max_length=64, null=True, blank=True)
        ),
        migrations.RunPython(assign_list_numbers, migrations.RunPython.noop),
    ]
