import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from nsh_pymc._pipeline import fingerprints, grid, storage
from nsh_pymc._sweeps import cells, model, reference, sweep

MOMENTS = {"x": {"mean": [3, -1], "sd": 2}}


def swept(settings):
    batch = list(grid.cells(settings).values())
    storage.write_dataset("batch.nc", cells.run(settings, batch, [], 1))
    return sweep.gather(["batch.nc"], grid.samplers(settings), settings)


def test_costs_match_theory_and_a_diverging_cell_is_recorded(settings):
    samplers = [
        {"method": "langevin", "exact": False, "step_size": 50, "leapfrog_steps": 1, "precondition": None},
        {"method": "linear_gaussian", "coupling": 0},
        {"method": "linear_gaussian", "exact": False},
    ]
    dataset = swept(settings(moments=MOMENTS, samplers=samplers, n=[5, 10], seeds=[1, 2], draws=4000))
    diverged, independent, best = (dataset.isel(sampler=i) for i in range(3))
    assert (diverged["status"] == "diverged").all()
    assert diverged["cost"].isnull().all()
    np.testing.assert_allclose(independent["relative_cost"].mean("seed"), 1, rtol=0.08)
    np.testing.assert_allclose(independent["ess_per_draw"].mean(), 1, rtol=0.15)
    np.testing.assert_allclose(best["relative_cost"].mean("seed"), [0.585, 0.701], rtol=0.08)
    assert list(dataset["element"].values) == ["x[left]", "x[right]"]
    assert {dataset[key].dtype.kind for key in ("n", "seed", "leapfrog_steps", "divergences")} == {"i"}
    text = sweep.tables(dataset)
    assert '- **n = 10**: `nsh.sample(n=10, method="linear_gaussian", exact=False)` costs 0.' in text
    assert "diverged in 4 of 4 cells" in text

    assert re.search(r"x\\\[right\\\] *\| -1 *\| 2 ", text)

    warned = dataset.copy(deep=True)
    warned["status"][2, :, 0] = "warned"
    assert '**n = 10**: `nsh.sample(n=10, method="linear_gaussian", coupling=0.0)`' in sweep.tables(warned)
    warned["status"][1, :, 0] = "warned"
    assert "**n = 10**: none, as every sampler warned" in sweep.tables(warned)

    crossing = dataset.isel(sampler=[1, 2]).assign_coords(exact=("sampler", [True, True]))
    crossing["cost"][:] = np.array([[4, 3], [5, 1]])[..., None]
    [curve] = sweep.plot(crossing).axes[0].containers
    assert curve.lines[0].get_ydata().tolist() == [4, 1]

    lost = dataset.isel(sampler=[0], n=[0], seed=[0])
    assert "every sampler diverged" in sweep.tables(lost)
    sweep.plot(lost).savefig("figure.png")


def test_an_indicator_neither_swamps_the_cost_nor_vanishes(settings):
    Path("model.py").write_text(
        "import pymc as pm\n"
        "def build_model():\n"
        "    with pm.Model() as model:\n"
        "        pm.Deterministic('yes', 1.0 * (pm.Normal('x', [0.5, 2.3, 8.0]) > 0))\n"
        "    return model\n"
    )
    options = {"draws": 1500, "tune": 200, "chains": 2, "min_ess": 100, "max_r_hat": 1.1}
    own = settings(var_names=["x", "yes"], n=10, samplers=["langevin"], reference=options)
    storage.write_dataset("reference.nc", reference.run(own, 1))
    storage.write_dataset("batch.nc", cells.run(own, list(grid.cells(own).values()), ["reference.nc"], 1))
    dataset = sweep.gather(["batch.nc"], grid.samplers(own), own)
    assert dataset["independent_cost"].item() == pytest.approx((3 * 0.2 + 2 * 0.1) / 5, rel=0.1)
    assert 0.6 < dataset["relative_cost"].mean() < 1.4
    assert r"the same: yes\[2\]." in sweep.tables(dataset)


def test_what_a_sampler_spent_is_reported_and_ties_are_marked(settings):
    samplers = ["nuts", {"method": "linear_gaussian", "coupling": [0, 0.001, 0.9]}]
    dataset = swept(settings(moments=MOMENTS, samplers=samplers, n=10, draws=200, tune=100, chains=1))
    assert (dataset["warmup_evals"] > 100).all() and (dataset["cpu_seconds"] > 0).all()
    dataset["relative_cost"][:] = dataset["cost"][:] = np.add.outer([[3], [1], [1.01], [9]], [-0.1, 0, 0.1])
    dataset["status"][:] = "ok"
    text = sweep.tables(dataset)
    assert "It ties with 1 other." in text and text.count("(tie)") == 1 and "coupling=0.001 (tie)" in text


def test_decoders_are_crossed_and_the_plain_mean_is_the_default(settings):
    keys = {"moments": MOMENTS, "n": 10, "seeds": 1, "draws": 10_000}
    chain = {"method": "linear_gaussian", "coupling": 0.8}
    decoders = {"exact": [True, False], "decoder": ["mean", "weighted", "gradient"]}
    dataset = swept(settings(samplers=[chain | decoders], **keys))
    plain, weighted, gradient, _, _, unadjusted = dataset["cost"].values.ravel()
    assert dataset["decoder"].values.tolist() == 2 * decoders["decoder"]
    assert gradient < 1e-6 < 0.85 * plain < weighted < 0.98 * plain
    assert dataset["decoded_share"].values.ravel().tolist() == [0, 0, 1, 0, 0, 0]
    assert unadjusted == dataset["cost"][4].item()
    assert 'coupling=0.8, decoder="gradient")` costs' in sweep.tables(dataset)
    assert "linear_gaussian, gradient decoder" in sweep.plot(dataset).axes[0].get_legend_handles_labels()[1]

    named, unnamed = (grid.cells(settings(samplers=[chain | k], **keys)) for k in ({"decoder": "mean"}, {}))
    assert named == unnamed
    assert [cell["random_seed"] for cell in named.values()] == [
        grid.derive_seed(settings()["seed"], "linear_gaussian coupling=0.8", 1, 10)
    ]
    with pytest.raises(ValueError, match="nuts records no gradients"):
        settings(samplers=[{"method": "nuts", "decoder": "gradient"}])


def test_the_reference_finds_the_moments_or_is_refused(settings):
    short = {"draws": 500, "tune": 200, "chains": 2, "min_ess": 200, "max_r_hat": 1.05}
    found = reference.run(settings(reference=short), 1)
    np.testing.assert_allclose(found["target_kurtosis"], 3, atol=0.8)
    np.testing.assert_allclose(found["target_mean"], [3, -1], atol=0.3)
    np.testing.assert_allclose(found["target_sd"], 2, rtol=0.15)
    with pytest.raises(ValueError, match=r"the ESS of x\[.*below reference.min_ess"):
        reference.run(settings(reference=short | {"draws": 100, "min_ess": 1e4, "max_r_hat": 2}), 1)


@pytest.mark.parametrize(
    ("clean", "typed", "keys", "message"),
    [
        ("2, dims", "1 / 0, dims", {}, r"model.py, line 6: ZeroDivisionError"),
        ("as model:", "as model", {}, r"model.py, line 5: SyntaxError"),
        ("return model", "return", {}, "returned NoneType"),
        ("2, dims", "-2, dims", {}, r"model.py: .*\bx\b"),
        ("2, dims", "1 + __import__('random').random(), dims", {}, "a different model each time"),
        ("", "", {"function": "make"}, "has no function 'make'"),
        ("", "", {"var_names": "y"}, "var_names names y, but the model has only x"),
        ("", "", {"moments": {"x": {"mean": [1, 2, 3], "sd": 1}}}, r"moments.x.mean .* shape is \(2,\)"),
    ],
)
def test_a_faulty_model_is_named_before_sampling(settings, clean, typed, keys, message):
    Path("model.py").write_text(Path("model.py").read_text().replace(clean, typed))
    with pytest.raises(ValueError, match=message):
        model.check(settings(**keys))


def test_a_failed_write_leaves_the_old_dataset_whole(folder):
    storage.write_dataset("out/result.nc", xr.Dataset({"a": 1}))
    with pytest.raises(ValueError, match="serialize"):
        storage.write_dataset("out/result.nc", xr.Dataset({"a": 2, "b": ("i", [{}, {}])}))
    assert [path.name for path in (folder / "out").iterdir()] == ["result.nc"]
    assert xr.load_dataset("out/result.nc")["a"] == 1


def test_only_damaged_working_files_are_discarded(folder):
    paths = [Path("results/work/mine", name) for name in ("a.nc", "b.nc", "plan.json")]
    for path in paths:
        storage.write_text(path, "whole")
    paths[0].write_text("wholf")
    paths[2].write_text("")
    (notes := paths[0].with_name("notes.txt")).touch()
    assert storage.discard_damaged() == [paths[0], paths[2]]
    assert [path.exists() for path in (*paths, notes)] == [False, True, False, True]


def test_a_job_depends_on_just_the_code_that_it_imports():
    for module, file in ("cells", "langevin.py"), ("sweep", "figure.py"):
        names = {path.name for path in fingerprints.sources(f"_sweeps.{module}")}
        assert names & {"langevin.py", "figure.py"} == {file}


def test_nuts_runs_on_another_form_and_every_recommendation_names_its_warm_up(settings):
    form = (
        "def Shifted():\n"
        "    with pm.Model() as model:\n"
        "        pm.Deterministic('x', 2 * pm.Normal('z', shape=2) + [3, -1])\n"
        "    return model\n"
    )
    clean = Path("model.py").read_text()
    samplers = [{"method": "nuts", "function": "Shifted"}, {"method": "linear_gaussian", "exact": False}]
    own = settings(moments=MOMENTS, samplers=samplers, n=10, seeds=1, draws=300, tune=200, chains=1)
    for fault in ("'x'", "'y'"), ("[3, -1]", "[[3], [1]]"):
        Path("model.py").write_text(clean + form.replace(*fault))
        with pytest.raises(ValueError, match=r"Shifted in model\.py must have the variables"):
            model.check(own)
    Path("model.py").write_text(clean + form)
    dataset = swept(own)
    assert dataset["function"].values.tolist() == ["Shifted", ""] and (dataset["relative_cost"] < 3).all()
    text = sweep.tables(dataset)
    assert re.search(r"`pm.sample\(model=Shifted\(\)\)` costs [^`]* a draw after a warm-up of [\d,]+ ", text)
    assert "draws only from the Gaussian fitted in a warm-up of" in text and "0.0 evaluations" not in text
    assert "nuts, Shifted" in sweep.plot(dataset).axes[0].get_legend_handles_labels()[1]
