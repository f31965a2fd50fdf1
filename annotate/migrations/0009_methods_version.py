"""Record which version of the statistical methods computed each analysis."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("annotate", "0008_prolific_terms")]

    operations = [
        migrations.AddField(
            model_name="analysis",
            name="methods_version",
            field=models.PositiveSmallIntegerField(default=1),
        ),
    ]
