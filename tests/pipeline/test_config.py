from pathlib import Path

import pytest
from snakemake.cli import parse_config

from nsh_pymc._cli import main
from nsh_pymc._pipeline import ROOT, grid
from nsh_pymc._pipeline.config import SCHEMAS, load
from nsh_pymc._studies._user import InputError

pytestmark = pytest.mark.usefixtures("folder")

BUILT_IN = {path.stem for path in SCHEMAS.glob("studies/*.yaml")}
CLEAN = """\
sweeps:
  mine:
    model: model.py
    n: [10]
    draws: 1000
    samplers:
      - method: langevin
        step_size: [0.001]
        exact: [false]
      - method: linear_gaussian
"""


def loaded(text, *overrides):
    Path("config.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return load([], parse_config(overrides))


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("sweeps:", "\ufeffsweeps:"),
        ("\n", "\r\n"),
        ("[0.001]", "1e-3"),
        ("[10]", "10"),
        ("[10]", "['10']"),
        ("[10]", "[10.0]"),
        ("[10]", "[010]"),
        ("1000", "1e3"),
        ("- method: linear_gaussian", "- <<: {method: linear_gaussian}"),
        ("[false]", "no"),
        ("method: linear_gaussian", "LinearGaussian"),
    ],
)
def test_a_config_as_people_type_it_equals_the_clean_one(clean, typed):
    assert repr(loaded(CLEAN.replace(clean, typed))) == repr(loaded(CLEAN))


def test_overrides_amend_the_file_and_keep_their_types():
    changed = loaded(CLEAN, "sweeps={mine: {n: [5, 20], seeds: 7}}")["mine"].settings
    assert repr([changed[key] for key in ("n", "seeds", "draws")]) == "[[5, 20], [7], 1000]"
    assert loaded(CLEAN, "seed=2")["mine"].settings["seed"] != changed["seed"]


@pytest.mark.parametrize(
    ("clean", "typed", "message"),
    [
        ("draws", "drasw", "sweeps.mine.drasw is not a known key. Did you mean draws?"),
        ("sweeps", "sweep", "Did you mean sweeps?"),
        ("sweeps:", "studies: {spin: true}\nsweeps:", "studies.spin is not a known key"),
        ("sweeps:", "seeds: 1\nsweeps:", "seeds belongs to a sweep"),
        ("[10]", "[]", "sweeps.mine.n is empty"),
        ("[10]", "", "sweeps.mine.n is empty"),
        ("1000", "", "sweeps.mine.draws has no value"),
        ("[10]", "[2.5]", "sweeps.mine.n: 2.5 is not"),
        ("[10]", "5:30", "sweeps.mine.n: '5:30' is not"),
        ("draws: 1000", "seeds: [1:3]", "sweeps.mine.seeds: '1:3' is not"),
        ("1000", "2024-13-45", "line 5 is not valid YAML: cannot read 2024-13-45"),
        ("1000", "2024-12-25", "sweeps.mine.draws: '2024-12-25' is not"),
        ("[10]", "&n [*n]", "line 4: *n is inside"),
        ("[10]", "[" * 1000, "line 4 is nested more than 32 deep"),
        ("[10]", f"[&a0 [1], {', '.join(f'&a{i + 1} [*a{i}]' for i in range(40))}]", "more than 32 deep"),
        ("[10]", f"[&a0 [1], {', '.join(f'&a{i + 1} [*a{i}, *a{i}]' for i in range(25))}]", "250,000 values"),
        ("[10]", "[10] #" + "." * 2_000_000, "over 2,000,000 bytes"),
        ("[10]", "[5000]", "sweeps.mine.n holds 5000"),
        ("[0.001]", "0,5", "step_size: '0,5' is not"),
        ("[0.001]", ".nan", "must be finite"),
        ("step_size", "coupling", "langevin has no coupling"),
        ("step_size: [0.001]", "coupling: 1", "strictly between -1 and 1"),
        ("model.py", "modle.py", "sweeps.mine.model names 'modle.py'"),
        ("draws: 1000", "data: gone.csv", "sweeps.mine.data names 'gone.csv'"),
        ("draws: 1000", "n: 5", "line 5 is not valid YAML: n appears twice"),
        ("    draws", "\tdraws", "line 5 is not valid YAML: indent with spaces"),
        ("draws: 1000", "enabled: false", "nothing to run"),
        ("sweeps:", "sweeps:\n  MINE: {model: model.py}", "would both write"),
        ("[10]", f"{list(range(1, 301))}\n    seeds: {list(range(300))}", "180,000 cells, and the limit"),
    ],
    ids=lambda text: text[:24],
)
def test_a_fault_is_named(clean, typed, message):
    with pytest.raises(InputError) as error:
        loaded(CLEAN.replace(clean, typed))
    assert message in str(error.value)
    assert len(str(error.value)) < 300


def test_another_encoding_is_named():
    with pytest.raises(InputError, match="not UTF-8"):
        loaded((CLEAN + "# modèle").encode("cp1252"))


def test_studies_switch_on_and_off():
    assert set(load()) == {"gaussian", "eight_schools", *BUILT_IN}
    assert set(load([], parse_config(["studies={spins: false}", "sweeps=false"]))) == BUILT_IN - {"spins"}
    assert set(loaded("all_studies: no\nsweeps: {gaussian: off}")) == {"eight_schools"}
    assert set(loaded(CLEAN + "studies: {encoding: {draws: 500}}")) == {"mine", "encoding"}


def test_only_runs_what_it_names_even_if_that_is_switched_off():
    assert set(load([], parse_config(["only=encoding"]))) == {"encoding"}
    assert set(loaded("only: [gaussian, spins]\nstudies: {spins: false}")) == {"gaussian", "spins"}
    with pytest.raises(InputError, match="Did you mean encoding"):
        loaded("only: encodin")


def test_a_windows_path_in_double_quotes_is_explained():
    with pytest.raises(InputError, match=r"line 1.*Write paths with /"):
        loaded(r'studies: {tracking: {data: "C:\Users\me\data.csv"}}')


def test_paths_are_sought_beside_the_config_first(folder):
    (elsewhere := folder / "mes modèles").mkdir()
    (elsewhere / "model.py").touch()
    (elsewhere / "sweep.yaml").write_text(CLEAN)
    Path("config.yaml").write_text("[this one is not needed")
    assert load([elsewhere / "sweep.yaml"])["mine"].files == ["mes modèles/model.py"]


def test_labels_and_seeds_ignore_spelling_and_the_rest_of_the_grid(settings):
    few = grid.cells(settings(n=10, seeds=2, samplers={"method": "langevin", "step_size": 1}))
    entry = {"method": "langevin", "step_size": ["auto", 1.0], "exact": True, "leapfrog_steps": "auto"}
    many = grid.cells(settings(n=[5, 10], seeds=[1, 2], samplers=entry))
    assert few.items() < many.items()
    assert len({cell["random_seed"] for cell in many.values()}) == 8


def test_any_methods_keys_are_crossed(settings):
    entry = {"method": "WALNUTS", "target_accept": ["auto", 0.95], "reparametrize": ["Auto", "none"]}
    assert list(grid.samplers(settings(samplers=entry))) == [
        "walnuts",
        "walnuts reparametrize=None",
        "walnuts target_accept=0.95",
        "walnuts target_accept=0.95 reparametrize=None",
    ]


def test_batches_never_gain_cells(settings):
    before = grid.plan(grid.cells(settings(n=[5, 10], samplers=["nuts", "langevin"])), {}, 4)
    cells = grid.cells(settings(n=[10, 20], samplers=["nuts", "langevin"]))
    after = grid.plan(cells, before, 4)
    assert all(after[batch] == [name for name in names if name in cells] for batch, names in before.items())
    assert sorted(name for names in after.values() for name in names) == sorted(cells)
    assert [len(names) for names in before.values()] == [2, 2, 2, 4, 2]  # A NUTS run serves both budgets.
    assert grid.plan(cells, after, 4) == after


def test_init_writes_a_valid_config_and_overwrites_nothing(folder):
    mine = (folder / "model.py").read_text()
    main(["init", "--slurm"])
    assert (folder / "model.py").read_text() == mine
    assert set(load()["my_model"].files) == {"model.py", "example_data.csv"}
    assert (folder / "slurm/config.yaml").read_text() == (
        ROOT / "workflow/profiles/slurm/config.yaml"
    ).read_text()
