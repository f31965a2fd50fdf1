import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import annotate.models.payments
import annotate.models.postings
import annotate.models.studies
import annotate.models.workers


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Analysis",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "stamp",
                    models.CharField(help_text="Of the work that it rests on.", max_length=64),
                ),
                (
                    "batches",
                    models.JSONField(
                        default=list, help_text="The numbers of those with counted work."
                    ),
                ),
                ("steps", models.JSONField(default=list)),
                (
                    "misfits",
                    models.JSONField(
                        default=dict, help_text="Why a format does not fit the study."
                    ),
                ),
                (
                    "offers",
                    models.JSONField(
                        default=list, help_text="The explorations that the study allows."
                    ),
                ),
                (
                    "discarded",
                    models.BooleanField(default=False, help_text="Waiting to be deleted."),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("published_at", models.DateTimeField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField(help_text="Counts from 1 in each study.")),
                (
                    "market",
                    models.CharField(
                        choices=[
                            ("link", "Invite links"),
                            ("prolific", "Prolific"),
                            ("mturk", "MTurk"),
                        ],
                        max_length=10,
                    ),
                ),
                (
                    "external_id",
                    models.CharField(
                        blank=True,
                        help_text="The marketplace's id, or the name on an invitation.",
                        max_length=200,
                    ),
                ),
                (
                    "by_open_link",
                    models.BooleanField(default=False, help_text="If so, they are unverified."),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("new", "Has not consented yet"),
                            ("declined", "Did not consent"),
                            ("screening", "Being screened"),
                            ("screened_out", "Screened out"),
                            ("active", "Active"),
                            ("blocked", "Blocked"),
                            ("erased", "Erased"),
                        ],
                        default="new",
                        max_length=15,
                    ),
                ),
                ("consent_text", models.TextField(blank=True)),
                ("consented_at", models.DateTimeField(blank=True, null=True)),
                (
                    "excluded",
                    models.BooleanField(default=False, help_text="Left out of the analysis."),
                ),
                ("submitted", models.PositiveIntegerField(default=0, help_text="HITs.")),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={
                "ordering": ["study_id", "number"],
            },
        ),
        migrations.CreateModel(
            name="Batch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField(help_text="Counts from 1 in each study.")),
                (
                    "market",
                    models.CharField(
                        choices=[
                            ("link", "Invite links"),
                            ("prolific", "Prolific"),
                            ("mturk", "MTurk"),
                        ],
                        max_length=10,
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[("open", "Open"), ("paused", "Paused"), ("closed", "Closed")],
                        default="open",
                        max_length=10,
                    ),
                ),
                ("reward", models.PositiveIntegerField(help_text="In cents, for one HIT.")),
                ("claim_minutes", models.PositiveIntegerField()),
                ("seed", models.BigIntegerField()),
                (
                    "open_link",
                    models.BooleanField(help_text="Whether workers may come by the open link."),
                ),
                (
                    "top_up",
                    models.BooleanField(help_text="Whether it asks again about launched items."),
                ),
                ("item_count", models.PositiveIntegerField()),
                ("hit_count", models.PositiveIntegerField()),
                ("seats", models.PositiveIntegerField(help_text="The submissions that it needs.")),
                (
                    "counted",
                    models.PositiveIntegerField(default=0, help_text="The submissions that count."),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("closed_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "ordering": ["study_id", "number"],
            },
        ),
        migrations.CreateModel(
            name="Study",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "key",
                    models.CharField(
                        default=annotate.models.studies.new_key,
                        editable=False,
                        max_length=20,
                        unique=True,
                    ),
                ),
                ("name", models.CharField(max_length=100)),
                (
                    "protocol_source",
                    models.TextField(help_text="The protocol's TOML, frozen at first launch."),
                ),
                ("contact", models.CharField(blank=True, max_length=200)),
                (
                    "consent",
                    models.TextField(blank=True, help_text="Replaces the protocol's consent text."),
                ),
                ("currency", models.CharField(default="USD", max_length=3)),
                (
                    "budget",
                    models.PositiveBigIntegerField(blank=True, help_text="In cents.", null=True),
                ),
                (
                    "hit_cap",
                    models.PositiveIntegerField(
                        blank=True, help_text="HITs for each worker.", null=True
                    ),
                ),
                (
                    "mixes_gold",
                    models.BooleanField(default=False, help_text="Add a gold item to each HIT."),
                ),
                (
                    "pass_mark",
                    models.PositiveSmallIntegerField(
                        default=70, help_text="Of the test, in percent."
                    ),
                ),
                (
                    "test_size",
                    models.PositiveSmallIntegerField(
                        blank=True, help_text="Items a try.", null=True
                    ),
                ),
                (
                    "simulated",
                    models.BooleanField(
                        default=False, help_text="Some answers come from no person."
                    ),
                ),
                ("archived", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={
                "ordering": ["-pk"],
            },
        ),
        migrations.CreateModel(
            name="ApiToken",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100)),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                (
                    "ending",
                    models.CharField(help_text="Its last characters, to know it by.", max_length=4),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("used_on", models.DateField(blank=True, null=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="api_tokens",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["-pk"],
            },
        ),
        migrations.CreateModel(
            name="Assessment",
            fields=[
                (
                    "worker",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="annotate.worker",
                    ),
                ),
                (
                    "hits",
                    models.PositiveIntegerField(help_text="How many they had submitted by then."),
                ),
                (
                    "seconds",
                    models.FloatField(blank=True, help_text="The median for one item.", null=True),
                ),
                (
                    "gold",
                    models.FloatField(
                        blank=True, help_text="The share of right answers.", null=True
                    ),
                ),
                ("gold_answers", models.PositiveIntegerField()),
                (
                    "agreement",
                    models.FloatField(
                        blank=True, help_text="A correlation with others.", null=True
                    ),
                ),
                (
                    "shared",
                    models.PositiveIntegerField(help_text="The items that others judged too."),
                ),
                ("flag_count", models.PositiveSmallIntegerField()),
                ("computed_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Exclusion",
            fields=[
                (
                    "worker",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="annotate.worker",
                    ),
                ),
                ("reason", models.TextField()),
                ("actor", models.CharField(max_length=150)),
                ("at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="Screening",
            fields=[
                (
                    "worker",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="annotate.worker",
                    ),
                ),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("pending", "Not finished"),
                            ("passed", "Passed"),
                            ("unsuited", "Screened out by a background answer"),
                            ("failed", "Failed the test twice"),
                            ("waived", "Let in by a researcher"),
                        ],
                        default="pending",
                        max_length=10,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Flag",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("speed", "Too fast"),
                            ("unvarying", "Unvarying"),
                            ("gold", "Failed gold"),
                            ("agreement", "Low agreement"),
                        ],
                        max_length=10,
                    ),
                ),
                ("evidence", models.TextField()),
                (
                    "numbers",
                    models.JSONField(help_text="The figures that the evidence states, by name."),
                ),
                (
                    "worker",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="flags",
                        to="annotate.worker",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Hit",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("item_ids", models.JSONField(help_text="In the order shown.")),
                ("seats", models.PositiveIntegerField(help_text="The redundancy of its items.")),
                ("free_seats", models.PositiveIntegerField()),
                (
                    "batch",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="hits",
                        to="annotate.batch",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Item",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField(help_text="The id that users see.")),
                ("sentence", models.TextField()),
                ("text", models.TextField()),
                ("marks", models.JSONField()),
                ("lemma", models.TextField(blank=True)),
                ("tag", models.TextField(blank=True)),
                ("split", models.TextField(blank=True)),
                ("root", models.PositiveIntegerField(blank=True, null=True)),
                ("highlight", models.TextField(blank=True)),
                ("span", models.TextField(blank=True)),
                ("argument_root", models.PositiveIntegerField(blank=True, null=True)),
                ("argument_span", models.TextField(blank=True)),
                ("function", models.TextField(blank=True)),
                (
                    "columns",
                    models.JSONField(default=list, help_text="Pairs of a column and its words."),
                ),
                (
                    "syntax",
                    models.TextField(
                        blank=True, help_text="Features of the parse, for pooled labels."
                    ),
                ),
                (
                    "purpose",
                    models.CharField(
                        choices=[
                            ("task", "Task"),
                            ("gold", "Gold"),
                            ("practice", "Practice"),
                            ("test", "Test"),
                            ("retired", "Retired"),
                        ],
                        default="task",
                        max_length=10,
                    ),
                ),
                (
                    "expected",
                    models.JSONField(
                        blank=True, help_text="Right answers, by property.", null=True
                    ),
                ),
                (
                    "explanation",
                    models.TextField(blank=True, db_default="", help_text="Feedback on practice."),
                ),
                (
                    "batch",
                    models.ForeignKey(
                        blank=True,
                        help_text="The batch that first launched it.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="items",
                        to="annotate.batch",
                    ),
                ),
                (
                    "study",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="items",
                        to="annotate.study",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Assignment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("open", "Not submitted"),
                            ("unconfirmed", "Not confirmed by the marketplace"),
                            ("counted", "Counted"),
                            ("surplus", "Surplus: payable, but outside the analysis"),
                        ],
                        max_length=15,
                    ),
                ),
                (
                    "seated",
                    models.BooleanField(help_text="Whether it holds one of its HIT's seats."),
                ),
                ("item_ids", models.JSONField(help_text="In the order shown, with the gold item.")),
                ("claimed_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
                ("submitted_at", models.DateTimeField(blank=True, null=True)),
                ("seconds", models.FloatField(blank=True, null=True)),
                ("comment", models.TextField(blank=True)),
                (
                    "worker",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="assignments",
                        to="annotate.worker",
                    ),
                ),
                (
                    "batch",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="assignments",
                        to="annotate.batch",
                    ),
                ),
                (
                    "hit",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="assignments",
                        to="annotate.hit",
                    ),
                ),
                (
                    "gold",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="+",
                        to="annotate.item",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ItemResult",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("annotators", models.PositiveIntegerField()),
                ("disagreement", models.FloatField(blank=True, null=True)),
                (
                    "labels",
                    models.JSONField(help_text="The figures of each property, by its name."),
                ),
                (
                    "analysis",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="items",
                        to="annotate.analysis",
                    ),
                ),
                (
                    "item",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="results",
                        to="annotate.item",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Posting",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "key",
                    models.CharField(
                        help_text="Finds it again after a crash.", max_length=64, unique=True
                    ),
                ),
                (
                    "places",
                    models.PositiveIntegerField(
                        help_text="The submissions whose cost was confirmed."
                    ),
                ),
                (
                    "fee",
                    models.PositiveIntegerField(help_text="In cents, on one submission's reward."),
                ),
                (
                    "attempted_at",
                    models.DateTimeField(blank=True, help_text="If so, it may exist.", null=True),
                ),
                ("external_id", models.CharField(blank=True, max_length=64)),
                ("listed_places", models.PositiveIntegerField(default=0)),
                (
                    "visibility",
                    models.CharField(
                        blank=True,
                        help_text="The `Visibility` that was last set. Empty when not known.",
                        max_length=10,
                    ),
                ),
                (
                    "poll_at",
                    models.DateTimeField(
                        blank=True, db_index=True, default=django.utils.timezone.now, null=True
                    ),
                ),
                (
                    "problem",
                    models.TextField(blank=True, help_text="Why the last call about it failed."),
                ),
                (
                    "batch",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="postings",
                        to="annotate.batch",
                    ),
                ),
                (
                    "hit",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="annotate.hit",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Arrival",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("claimed_id", models.CharField(blank=True, db_index=True, max_length=64)),
                (
                    "verified",
                    models.BooleanField(
                        default=False, help_text="The marketplace named these ids."
                    ),
                ),
                (
                    "awaited",
                    models.BooleanField(default=True, help_text="It may yet become a submission."),
                ),
                (
                    "outcome",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("finished", "Finished"),
                            ("declined", "Did not consent"),
                            ("screened_out", "Screened out"),
                        ],
                        max_length=15,
                    ),
                ),
                (
                    "submit_to",
                    models.TextField(blank=True, help_text="The MTurk site that takes the form."),
                ),
                (
                    "posting",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="arrivals",
                        to="annotate.posting",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Recruitment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "token",
                    models.CharField(
                        default=annotate.models.workers.new_token,
                        editable=False,
                        max_length=40,
                        unique=True,
                    ),
                ),
                (
                    "endpoint",
                    models.TextField(blank=True, help_text="Empty if crowdsem makes no calls."),
                ),
                ("title", models.TextField()),
                ("description", models.TextField()),
                ("requirements", models.JSONField()),
                ("seconds_per_hit", models.PositiveIntegerField()),
                ("hits_per_submission", models.PositiveIntegerField()),
                ("auto_approve", models.BooleanField()),
                (
                    "completed_code",
                    models.CharField(default=annotate.models.postings.new_code, max_length=20),
                ),
                (
                    "no_consent_code",
                    models.CharField(default=annotate.models.postings.new_code, max_length=20),
                ),
                (
                    "screened_out_code",
                    models.CharField(default=annotate.models.postings.new_code, max_length=20),
                ),
                (
                    "batch",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="recruitment",
                        to="annotate.batch",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Response",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "position",
                    models.PositiveSmallIntegerField(help_text="Of the item in its HIT, from 1."),
                ),
                ("property", models.CharField(max_length=60)),
                ("response", models.CharField(blank=True, max_length=60)),
                ("confidence", models.PositiveSmallIntegerField(blank=True, null=True)),
                ("applicable", models.BooleanField(blank=True, null=True)),
                (
                    "assignment",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="responses",
                        to="annotate.assignment",
                    ),
                ),
                (
                    "item",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="responses",
                        to="annotate.item",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="StoredFile",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                (
                    "stamp",
                    models.CharField(help_text="Of the work that it rests on.", max_length=64),
                ),
                ("complete", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "analysis",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="files",
                        to="annotate.analysis",
                    ),
                ),
                (
                    "study",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="stored_files",
                        to="annotate.study",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Chunk",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("compressed", models.BinaryField()),
                (
                    "file",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="chunks",
                        to="annotate.storedfile",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="worker",
            name="study",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="workers",
                to="annotate.study",
            ),
        ),
        migrations.CreateModel(
            name="OpenLink",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "token",
                    models.CharField(
                        default=annotate.models.workers.new_token,
                        editable=False,
                        max_length=40,
                        unique=True,
                    ),
                ),
                ("revoked", models.BooleanField(default=False)),
                (
                    "study",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="open_links",
                        to="annotate.study",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Membership",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "role",
                    models.PositiveSmallIntegerField(
                        choices=[(1, "Viewer"), (2, "Editor"), (3, "Owner")]
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="memberships",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "study",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memberships",
                        to="annotate.study",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ListEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("allow", "Allow list"), ("block", "Block list")], max_length=10
                    ),
                ),
                (
                    "market",
                    models.CharField(
                        choices=[
                            ("link", "Invite links"),
                            ("prolific", "Prolific"),
                            ("mturk", "MTurk"),
                        ],
                        max_length=10,
                    ),
                ),
                ("external_id", models.CharField(max_length=200)),
                (
                    "folded",
                    models.TextField(help_text="The id without differences of case or spacing."),
                ),
                (
                    "study",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="list_entries",
                        to="annotate.study",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(help_text="A module of annotate.jobs.", max_length=40)),
                ("arguments", models.JSONField()),
                (
                    "fingerprint",
                    models.CharField(
                        help_text="The same for jobs that do the same.", max_length=64
                    ),
                ),
                (
                    "queue",
                    models.CharField(choices=[("quick", "Quick"), ("long", "Long")], max_length=10),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                        ],
                        default="waiting",
                        max_length=10,
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("crashes", models.PositiveIntegerField(default=0)),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "heard_at",
                    models.DateTimeField(
                        blank=True,
                        help_text="When it was last prompted or, if running, known alive.",
                        null=True,
                    ),
                ),
                ("steps_done", models.PositiveIntegerField(default=0)),
                ("steps", models.PositiveIntegerField(default=0, help_text="0 when not known.")),
                (
                    "message",
                    models.TextField(blank=True, help_text="What it is doing, or why it failed."),
                ),
                ("result", models.JSONField(blank=True, null=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("finished_at", models.DateTimeField(blank=True, null=True)),
                (
                    "study",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="jobs",
                        to="annotate.study",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Exploration",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("roles", "Alignment with roles"),
                            ("categories", "Comparison with categories"),
                            ("labelers", "Proto-role labeling"),
                            ("prediction", "Predicting the labels"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "stamp",
                    models.CharField(help_text="Of the work that it rests on.", max_length=64),
                ),
                ("other_stamp", models.CharField(blank=True, max_length=64)),
                ("sections", models.TextField()),
                ("finished_at", models.DateTimeField(auto_now=True)),
                (
                    "other",
                    models.ForeignKey(
                        blank=True,
                        help_text="A second study whose labels it uses. Only those who see both see it.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="annotate.study",
                    ),
                ),
                (
                    "study",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="explorations",
                        to="annotate.study",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("actor", models.CharField(max_length=150)),
                ("action", models.TextField(help_text="Names workers by pseudonym only.")),
                ("at", models.DateTimeField(auto_now_add=True)),
                (
                    "study",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="annotate.study",
                    ),
                ),
            ],
            options={
                "ordering": ["-pk"],
            },
        ),
        migrations.AddField(
            model_name="batch",
            name="study",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="batches",
                to="annotate.study",
            ),
        ),
        migrations.CreateModel(
            name="BackgroundQuestion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("text", models.TextField()),
                (
                    "options",
                    models.JSONField(blank=True, help_text="Without any, the answer is typed."),
                ),
                (
                    "screens_out",
                    models.JSONField(
                        blank=True, help_text="The options that end a worker's visit."
                    ),
                ),
                ("required", models.BooleanField()),
                (
                    "retired",
                    models.BooleanField(default=False, help_text="Answered, but no longer asked."),
                ),
                (
                    "study",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="background_questions",
                        to="annotate.study",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.AddField(
            model_name="analysis",
            name="study",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="analyses",
                to="annotate.study",
            ),
        ),
        migrations.CreateModel(
            name="Submission",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("external_id", models.CharField(max_length=64)),
                (
                    "status",
                    models.CharField(help_text="The marketplace's `Status`.", max_length=15),
                ),
                (
                    "heard_at",
                    models.DateTimeField(
                        help_text="When the marketplace was asked for this status."
                    ),
                ),
                (
                    "decision",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("approve", "Approve"),
                            ("reject", "Reject"),
                            ("return", "Return"),
                        ],
                        help_text="One that is yet to be sent.",
                        max_length=10,
                    ),
                ),
                (
                    "reason",
                    models.TextField(
                        blank=True, help_text="What the worker is told of the decision."
                    ),
                ),
                ("return_requested", models.BooleanField(default=False)),
                (
                    "problem",
                    models.TextField(
                        blank=True, help_text="Why the marketplace refused the decision."
                    ),
                ),
                (
                    "arrival",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="submission",
                        to="annotate.arrival",
                    ),
                ),
                (
                    "posting",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="submissions",
                        to="annotate.posting",
                    ),
                ),
                (
                    "worker",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="submissions",
                        to="annotate.worker",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Payment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("reward", "Reward"),
                            ("bonus", "Bonus"),
                            ("late_reward", "Reward, as a bonus"),
                        ],
                        max_length=15,
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("owed", "Owed"),
                            ("unknown", "Unknown"),
                            ("sent", "Sent"),
                            ("confirmed", "Confirmed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="owed",
                        max_length=10,
                    ),
                ),
                ("cents", models.PositiveBigIntegerField()),
                ("fee", models.PositiveBigIntegerField(default=0)),
                (
                    "key",
                    models.CharField(
                        default=annotate.models.payments.new_payment_key,
                        editable=False,
                        max_length=64,
                        unique=True,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                (
                    "by_hand",
                    models.BooleanField(
                        default=False, help_text="Paid from a sheet, not by crowdsem."
                    ),
                ),
                (
                    "sheet",
                    models.PositiveIntegerField(
                        blank=True, help_text="The one that lists it.", null=True
                    ),
                ),
                (
                    "lookalikes",
                    models.IntegerField(
                        default=0,
                        help_text="Equal bonuses that the marketplace had from elsewhere when it was sent.",
                    ),
                ),
                ("problem", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("sent_at", models.DateTimeField(blank=True, null=True)),
                ("confirmed_at", models.DateTimeField(blank=True, null=True)),
                (
                    "batch",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="annotate.batch",
                    ),
                ),
                (
                    "worker",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="payments",
                        to="annotate.worker",
                    ),
                ),
                (
                    "study",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="payments",
                        to="annotate.study",
                    ),
                ),
                (
                    "submission",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="payments",
                        to="annotate.submission",
                    ),
                ),
            ],
            options={
                "ordering": ["-pk"],
            },
        ),
        migrations.CreateModel(
            name="Trial",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "purpose",
                    models.CharField(
                        choices=[
                            ("task", "Task"),
                            ("gold", "Gold"),
                            ("practice", "Practice"),
                            ("test", "Test"),
                            ("retired", "Retired"),
                        ],
                        max_length=10,
                    ),
                ),
                (
                    "number",
                    models.PositiveSmallIntegerField(help_text="Counts from 1 for each purpose."),
                ),
                (
                    "pass_mark",
                    models.PositiveSmallIntegerField(
                        help_text="In percent, as the worker was told."
                    ),
                ),
                ("right", models.PositiveIntegerField(default=0)),
                ("asked", models.PositiveIntegerField(default=0)),
                ("submitted_at", models.DateTimeField(blank=True, null=True)),
                (
                    "reviewed",
                    models.BooleanField(
                        default=False, help_text="The worker has read how it went."
                    ),
                ),
                (
                    "worker",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="trials",
                        to="annotate.worker",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="TrialItem",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "given",
                    models.JSONField(default=dict, help_text="The chosen option, by property."),
                ),
                (
                    "item",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="trials",
                        to="annotate.item",
                    ),
                ),
                (
                    "trial",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="shown",
                        to="annotate.trial",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Upload",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "job",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="uploads",
                        to="annotate.job",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="UploadPart",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("content", models.BinaryField()),
                (
                    "upload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="parts",
                        to="annotate.upload",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Visit",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "token",
                    models.CharField(
                        default=annotate.models.workers.new_token,
                        editable=False,
                        max_length=40,
                        unique=True,
                    ),
                ),
                (
                    "external_id",
                    models.CharField(blank=True, help_text="The submission's id.", max_length=200),
                ),
                (
                    "quota",
                    models.PositiveIntegerField(blank=True, help_text="HITs, at most.", null=True),
                ),
                ("submitted", models.PositiveIntegerField(default=0, help_text="HITs.")),
                (
                    "confirmed",
                    models.BooleanField(
                        default=True, help_text="Whether its work counts on arrival."
                    ),
                ),
                ("revoked", models.BooleanField(default=False)),
                (
                    "address_hash",
                    models.CharField(blank=True, help_text="Erased after a day.", max_length=40),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "batch",
                    models.ForeignKey(
                        blank=True,
                        help_text="The only batch that it serves. Without one, it serves the link batches.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="visits",
                        to="annotate.batch",
                    ),
                ),
                (
                    "hit",
                    models.ForeignKey(
                        blank=True,
                        help_text="The only HIT that it serves.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="annotate.hit",
                    ),
                ),
                (
                    "worker",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="visits",
                        to="annotate.worker",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="assignment",
            name="visit",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="assignments",
                to="annotate.visit",
            ),
        ),
        migrations.AddField(
            model_name="arrival",
            name="visit",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="arrival",
                to="annotate.visit",
            ),
        ),
        migrations.CreateModel(
            name="BackgroundAnswer",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("text", models.TextField(blank=True)),
                (
                    "worker",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="background",
                        to="annotate.worker",
                    ),
                ),
                (
                    "question",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="answers",
                        to="annotate.backgroundquestion",
                    ),
                ),
            ],
            options={
                "ordering": ["question_id"],
                "constraints": [
                    models.UniqueConstraint(fields=("worker", "question"), name="answered_once")
                ],
            },
        ),
        migrations.AddIndex(
            model_name="hit",
            index=models.Index(
                condition=models.Q(("free_seats__gt", 0)),
                fields=["batch", "id"],
                name="hits_with_seats",
            ),
        ),
        migrations.AddConstraint(
            model_name="hit",
            constraint=models.CheckConstraint(
                condition=models.Q(("free_seats__lte", models.F("seats"))), name="free_seats_exist"
            ),
        ),
        migrations.AddConstraint(
            model_name="itemresult",
            constraint=models.UniqueConstraint(
                fields=("analysis", "item"), name="one_result_per_item"
            ),
        ),
        migrations.AddConstraint(
            model_name="response",
            constraint=models.UniqueConstraint(
                fields=("assignment", "position", "property"), name="one_response_per_question"
            ),
        ),
        migrations.AddConstraint(
            model_name="worker",
            constraint=models.UniqueConstraint(
                fields=("study", "number"), name="one_worker_per_number"
            ),
        ),
        migrations.AddConstraint(
            model_name="worker",
            constraint=models.UniqueConstraint(
                condition=models.Q(("external_id", ""), _negated=True),
                fields=("study", "market", "external_id"),
                name="one_worker_per_external_id",
            ),
        ),
        migrations.AddConstraint(
            model_name="membership",
            constraint=models.UniqueConstraint(fields=("study", "user"), name="one_role_each"),
        ),
        migrations.AddConstraint(
            model_name="listentry",
            constraint=models.UniqueConstraint(
                fields=("study", "market", "kind", "folded"), name="listed_once"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["state", "fingerprint"], name="jobs_by_state"),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state", "running")),
                fields=("fingerprint",),
                name="equal_jobs_take_turns",
            ),
        ),
        migrations.AddIndex(
            model_name="item",
            index=models.Index(fields=["study", "purpose"], name="items_by_purpose"),
        ),
        migrations.AddConstraint(
            model_name="item",
            constraint=models.UniqueConstraint(fields=("study", "key"), name="one_item_per_key"),
        ),
        migrations.AddConstraint(
            model_name="exploration",
            constraint=models.UniqueConstraint(
                fields=("study", "kind"), name="one_exploration_per_kind"
            ),
        ),
        migrations.AddConstraint(
            model_name="batch",
            constraint=models.UniqueConstraint(
                fields=("study", "number"), name="one_batch_per_number"
            ),
        ),
        migrations.AddConstraint(
            model_name="batch",
            constraint=models.CheckConstraint(
                condition=models.Q(("counted__lte", models.F("seats"))),
                name="batch_is_not_overfull",
            ),
        ),
        migrations.AddConstraint(
            model_name="analysis",
            constraint=models.UniqueConstraint(
                condition=models.Q(("discarded", False), ("published_at__isnull", False)),
                fields=("study",),
                name="one_published_analysis",
            ),
        ),
        migrations.AddConstraint(
            model_name="submission",
            constraint=models.UniqueConstraint(
                fields=("posting", "external_id"), name="one_submission_per_id"
            ),
        ),
        migrations.AddIndex(
            model_name="payment",
            index=models.Index(fields=["study", "state"], name="payments_by_state"),
        ),
        migrations.AddConstraint(
            model_name="payment",
            constraint=models.UniqueConstraint(
                condition=models.Q(("kind", "reward")),
                fields=("submission",),
                name="one_reward_each",
            ),
        ),
        migrations.AddConstraint(
            model_name="trial",
            constraint=models.UniqueConstraint(
                fields=("worker", "purpose", "number"), name="tried_once"
            ),
        ),
        migrations.AddIndex(
            model_name="visit",
            index=models.Index(fields=["address_hash", "created_at"], name="visits_by_address"),
        ),
        migrations.AddConstraint(
            model_name="visit",
            constraint=models.UniqueConstraint(
                condition=models.Q(("external_id", ""), _negated=True),
                fields=("batch", "external_id", "worker"),
                name="one_visit_per_submission",
            ),
        ),
        migrations.AddIndex(
            model_name="assignment",
            index=models.Index(
                condition=models.Q(("status", "open")), fields=["worker"], name="open_claims"
            ),
        ),
        migrations.AddIndex(
            model_name="assignment",
            index=models.Index(
                condition=models.Q(("gold__isnull", False)), fields=["gold"], name="golds"
            ),
        ),
        migrations.AddConstraint(
            model_name="assignment",
            constraint=models.UniqueConstraint(
                fields=("hit", "worker"), name="a_worker_does_a_hit_once"
            ),
        ),
    ]
