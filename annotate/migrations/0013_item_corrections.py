"""Add withdrawn items and HITs, corrected items, and uploads that await confirmation."""

from django.db import migrations, models

PURPOSES = ("task", "withdrawn", "gold", "practice", "test", "retired")
PURPOSE_CHOICES = [(purpose, purpose.capitalize()) for purpose in PURPOSES]


class Migration(migrations.Migration):
    dependencies = [("annotate", "0012_study_deletion")]

    operations = [
        migrations.AddField("hit", "launched_item_ids", models.JSONField(blank=True, null=True)),
        migrations.AddField(
            "hit", "withdrawn", models.BooleanField(db_default=False, default=False)
        ),
        migrations.AddField(
            "hit", "withdrawn_slot_count", models.PositiveIntegerField(db_default=0, default=0)
        ),
        migrations.AddField(
            "item", "original_key", models.TextField(blank=True, db_default="", default="")
        ),
        migrations.AlterField(
            "item",
            "purpose",
            models.CharField(choices=PURPOSE_CHOICES, default="task", max_length=10),
        ),
        migrations.AlterField(
            "trial", "purpose", models.CharField(choices=PURPOSE_CHOICES, max_length=10)
        ),
        migrations.CreateModel(
            "PendingUpload",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("diff", models.JSONField()),
                ("new_items", models.JSONField()),
                ("confirmed", models.BooleanField(default=False)),
                (
                    "study",
                    models.OneToOneField(
                        on_delete=models.CASCADE, related_name="pending_upload", to="annotate.study"
                    ),
                ),
            ],
        ),
    ]
