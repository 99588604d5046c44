import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import nsh_pymc as nsh
from nsh_pymc._compiler.simd import program

QUIET = {"random_seed": 1, "progressbar": False, "cores": 1}

pytestmark = pytest.mark.filterwarnings("error::nsh_pymc.SamplingWarning")


def plain_model(x, y):
    with pm.Model() as model:
        pm.Normal("seen", x @ pm.Normal("beta", 0, 2, shape=2, initval=np.ones(2)), 1, observed=y)
    return model


def exact(line, x, y, labels):
    scores = np.empty(len(y))
    for label in set(labels):
        out = np.asarray(labels) == label
        mean, covariance = line.posterior(x[~out], y[~out])
        scores[out] = stats.norm.logpdf(
            y[out], x[out] @ mean, np.sqrt(1 + np.vecdot(x[out] @ covariance, x[out]))
        )
    return scores


def test_groups_are_held_out_from_a_model_with_no_data_containers(line):
    labels, model = list("abcde") * 6, plain_model(**line.data)
    found = nsh.cross_validate(model, labels, **QUIET)
    np.testing.assert_allclose(found.elpd_i, exact(line, **line.data, labels=labels), atol=0.05)
    assert found.n_folds == 5 and 1 < found.p < 4 and [rv.name for rv in model.observed_RVs] == ["seen"]


def test_leaving_out_one_compiles_no_more_than_two_folds_do(line, monkeypatch):
    counts, build = [], program.compile_text
    monkeypatch.setattr(
        program, "compile_text", lambda *given, **named: (counts.append(folds), build(*given, **named))[1]
    )
    for folds in 2, "loo":
        found = nsh.cross_validate(line.model, folds, **QUIET)
    np.testing.assert_allclose(found.elpd_i, exact(line, **line.data, labels=range(30)), atol=0.05)
    assert found.elpd_i.dims == ("row",) and 0 < counts.count("loo") <= counts.count(2) + 1


def test_only_a_point_with_a_bad_pareto_k_is_refitted(line):
    x, y = line.data["x"].copy(), line.data["y"].copy()
    x[0, 1], y[0] = 12, line.posterior(**line.data)[0] @ [1, 12] + 5  # An outlier with leverage.
    found = nsh.cross_validate(plain_model(x, y), "psis", **QUIET)
    np.testing.assert_allclose(found.elpd_i, exact(line, x, y, range(30)), atol=0.2)
    assert np.flatnonzero(found.pareto_k == 0).tolist() == [0] and not found.warning


def test_arviz_compares_the_scores(line):
    flat = line.data | {"x": line.data["x"] * [1, 0]}
    y = line.data["y"] + 3 * line.data["x"][:, 1]
    scores = {
        name: nsh.cross_validate(plain_model(data["x"], y), 5, **QUIET)
        for name, data in [("flat", flat), ("line", line.data)]
    }
    assert az.compare(scores).index.tolist() == ["line", "flat"]


def test_rows_of_one_of_two_likelihoods_with_a_discrete_variable():
    y = np.array([[0.2, 1.0], [1.5, 0.7], [-0.3, 0.4]])
    with pm.Model():
        z = pm.Bernoulli("z", 0.5)
        pm.Normal("y", z, 1, observed=y), pm.Normal("other", z, 1, observed=1.0)
        with pytest.raises(ValueError, match=r"which of \['y', 'other'\]"):
            nsh.cross_validate()
        found = nsh.cross_validate(folds=[0, 1, 2], var_name="y", **QUIET)
    terms = stats.norm.pdf(y[..., None], [0, 1])
    weights = stats.norm.pdf(1, [0, 1]) * terms.prod((0, 1)) / terms.prod(1)
    np.testing.assert_allclose(
        found.elpd_i, np.log(np.vecdot(terms, weights[:, None]) / weights.sum(1, keepdims=True)), atol=0.04
    )


@pytest.mark.parametrize("folds", [1, 31, 2.5, "kfold", [0] * 30, [0, 1], [None, 1, 2] * 10])
def test_bad_folds_are_refused(line, folds):
    with pytest.raises(ValueError, match="folds must be a number from 2 to 30"):
        nsh.cross_validate(line.model, folds)
