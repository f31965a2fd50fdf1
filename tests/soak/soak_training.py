"""Duration of default training on a whole release, with an empty and a full vector cache."""

from analysis.prediction import DEFAULT_ENCODER
from tests.analysis.prediction.release import build_training_arguments
from tests.analysis.prediction.toy import require_model_extra
from tests.support.measure import run_crowdsem


def test_default_training(data_directory, record_metric, tmp_path):
    require_model_extra()
    training_arguments = [
        *build_training_arguments(data_directory, "argument", tmp_path),
        "--cache",
        tmp_path,
    ]

    cold_seconds, peak_megabytes = run_crowdsem(*training_arguments)
    cached_seconds, _ = run_crowdsem(*training_arguments)

    metric_prefix = f"`model train`, genericity arguments, {DEFAULT_ENCODER}"
    record_metric(f"{metric_prefix}: the first time", cold_seconds, "s", maximum=1200)
    record_metric(f"{metric_prefix}: with cached vectors", cached_seconds, "s", maximum=120)
    record_metric(f"{metric_prefix}: peak memory", peak_megabytes, "MB")
