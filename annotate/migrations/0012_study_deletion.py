"""Mark the studies whose rows are being deleted."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("annotate", "0011_protocol_versions")]

    operations = [
        migrations.AddField(
            model_name="study",
            name="deleted_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
    ]
