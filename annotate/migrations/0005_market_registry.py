"""Remove the fixed choices of the `market` fields. The marketplace registry validates names."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("annotate", "0004_item_attributes")]

    operations = [
        migrations.AlterField(model_name, "market", models.CharField(max_length=10))
        for model_name in ("batch", "listentry", "worker")
    ]
