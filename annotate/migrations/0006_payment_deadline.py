"""Add a claim's payment deadline, a batch's time estimate and an invitation's inviters."""

from datetime import timedelta

from django.apps.registry import Apps
from django.db import migrations, models


def fill_new_columns(apps: Apps, schema_editor: object) -> None:
    """Set `payable_until` of each open paid link claim, and copy `seconds_per_hit` from each
    recruitment to its batch. The models come from the registry `apps`.
    """
    paid_claims = apps.get_model("annotate", "Assignment").objects.filter(
        status="open", batch__market="link", batch__reward__gt=0
    )
    paid_claims.update(payable_until=models.F("expires_at") + timedelta(minutes=15))
    recruitments = apps.get_model("annotate", "Recruitment").objects
    estimates = recruitments.filter(batch=models.OuterRef("pk")).values("seconds_per_hit")
    apps.get_model("annotate", "Batch").objects.update(seconds_per_hit=models.Subquery(estimates))


class Migration(migrations.Migration):
    dependencies = [("annotate", "0005_market_registry")]

    operations = [
        migrations.AddField(
            "assignment", "payable_until", models.DateTimeField(blank=True, null=True)
        ),
        migrations.AddField(
            "batch", "seconds_per_hit", models.PositiveIntegerField(blank=True, null=True)
        ),
        migrations.AddField("workersession", "inviters", models.JSONField(blank=True, null=True)),
        migrations.RunPython(fill_new_columns, migrations.RunPython.noop),
    ]
