import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit

from analysis.solvers import annotator_system
from analysis.solvers.design import Design, LogisticData
from analysis.solvers.laplace import LaplaceObjective

PARAMETERS = np.array([0.3, -0.8, 0.7, 1.6])


def simulate_data(annotators_per_row, annotator_count=25, item_count=80):
    rng = np.random.default_rng(annotators_per_row)
    item_indices = np.arange(item_count).repeat(rng.choice([1, 1, 1, 2, 4], item_count))
    annotator_indices = np.sort(
        [rng.choice(annotator_count, annotators_per_row, replace=False) for _ in item_indices]
    )
    covariates = np.column_stack(
        [np.ones(len(item_indices)), rng.integers(2, size=len(item_indices))]
    )
    return LogisticData(
        rng.integers(2, size=len(item_indices)).astype(float),
        covariates,
        annotator_indices,
        item_indices,
    )


def compute_reference_objective(logistic_data, parameters):
    """Return the Laplace objective of `logistic_data` at `parameters`, using dense matrices."""
    annotator_incidence = np.eye(logistic_data.annotators.max() + 1)[logistic_data.annotators].sum(
        axis=1
    )
    item_incidence = np.eye(logistic_data.item.max() + 1)[logistic_data.item]
    scaled_incidence = np.hstack(
        [annotator_incidence * parameters[2] ** 0.5, item_incidence * parameters[3] ** 0.5]
    )
    modes = np.zeros(scaled_incidence.shape[1])
    for _ in range(20):
        probabilities = expit(logistic_data.covariates @ parameters[:2] + scaled_incidence @ modes)
        hessian = scaled_incidence.T * (
            probabilities * (1 - probabilities)
        ) @ scaled_incidence + np.eye(len(modes))
        modes += np.linalg.solve(
            hessian, scaled_incidence.T @ (logistic_data.outcome - probabilities) - modes
        )
    loss = -np.log(np.where(logistic_data.outcome, probabilities, 1 - probabilities)).sum()
    return loss + modes @ modes / 2 + np.linalg.slogdet(hessian)[1] / 2


def evaluate_objective(logistic_data, parameters):
    return LaplaceObjective(Design(logistic_data)).evaluate_at(parameters[:2], parameters[2:])


@pytest.mark.parametrize("annotators_per_row", [1, 2])
def test_the_objective_matches_a_dense_matrix_implementation(annotators_per_row):
    logistic_data = simulate_data(annotators_per_row, annotator_count=8)

    assert Design(logistic_data).item_count < logistic_data.item.max() + 1
    assert evaluate_objective(logistic_data, PARAMETERS).value == pytest.approx(
        compute_reference_objective(logistic_data, PARAMETERS), abs=1e-8
    )


@pytest.mark.parametrize("annotators_per_row", [1, 2])
@pytest.mark.parametrize("max_dense_size", [0, 500], ids=["sparse", "dense"])
def test_the_gradient_matches_finite_differences(annotators_per_row, max_dense_size, monkeypatch):
    monkeypatch.setattr(annotator_system, "MAX_DENSE_SIZE", max_dense_size)
    monkeypatch.setattr(annotator_system, "NEIGHBOR_COUNT", 3)
    logistic_data = simulate_data(annotators_per_row)

    expected_gradient = approx_fprime(
        PARAMETERS, lambda parameters: evaluate_objective(logistic_data, parameters).value, 1e-6
    )

    assert evaluate_objective(logistic_data, PARAMETERS).gradient == pytest.approx(
        expected_gradient, abs=2e-3
    )


@pytest.mark.parametrize("annotators_per_row", [1, 2])
def test_the_sparse_system_is_exact_if_no_neighborhood_is_truncated(
    annotators_per_row, monkeypatch
):
    logistic_data = simulate_data(annotators_per_row, annotator_count=6, item_count=200)
    dense_evaluation = evaluate_objective(logistic_data, PARAMETERS)

    monkeypatch.setattr(annotator_system, "MAX_DENSE_SIZE", 0)

    assert evaluate_objective(logistic_data, PARAMETERS).value == pytest.approx(
        dense_evaluation.value, abs=1e-8
    )
