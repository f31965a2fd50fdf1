"""Adds the protocol version that a paid batch keeps after a question is added."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("annotate", "0013_item_corrections")]

    operations = [
        migrations.AddField(
            "batch", "pinned_version", models.PositiveIntegerField(blank=True, null=True)
        )
    ]
