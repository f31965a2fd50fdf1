"""Add a batch's project and screen-out payment, and a posting's last polled state."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("annotate", "0007_batch_lists"),
    ]

    operations = [
        migrations.AddField(
            model_name="payment",
            name="needs_message",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="posting",
            name="returned_id_hashes",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="posting",
            name="was_full",
            field=models.BooleanField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="recruitment",
            name="project",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="recruitment",
            name="screen_out_fee",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="recruitment",
            name="screen_out_reward",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="recruitment",
            name="screen_out_slot_count",
            field=models.PositiveIntegerField(default=0),
        ),
    ]
