"""Every recipe in the catalogue loads and fits, and a wrong one is refused."""

import re
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pytest
from paths import ROOT
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from bayesdml.app.training import read_recipe
from bayesdml.evaluation import knn_accuracy
from bayesdml.evidence.judgements import TripletJudgements

CATALOGUE = ROOT / "models"
RECIPES = sorted(path.relative_to(CATALOGUE).as_posix() for path in CATALOGUE.glob("**/*.toml"))
INDEX = (CATALOGUE / "README.md").read_text(encoding="utf-8")


# Each would compile for ten seconds, and test_priors_and_likelihoods.py fits their parts.
MODELS = {
    "logistic/default.toml": "LowRank(isotropic=True) x Logistic()",
    "logistic/gaussian.toml": "Gaussian(learn_scale=True) x Logistic(lapse_rate=0.1)",
    "low_rank/embedding.toml": "LowRank(rank=2) x Logistic()",
    "low_rank/diverse.toml": "LowRank(diversity=10.0, rank=10) x Hinge()",
    "horseshoe/relevance.toml": "Horseshoe() x Logistic()",
}


@pytest.mark.parametrize("name", MODELS)
def test_recipe_gives_judgements_the_model_of_its_card(name):
    settings = read_recipe(CATALOGUE / name)._checked_settings()
    assert (
        str(settings.resolved(np.ones((3, 30)), TripletJudgements.read(3, triplets=[[0, 1, 2]])).model)
        == MODELS[name]
    )


@pytest.mark.parametrize("name", [name for name in RECIPES if name not in MODELS])
@pytest.mark.slow
def test_recipe_learns_to_tell_irises_apart(name):
    X, y = load_iris(return_X_y=True)
    model = read_recipe(CATALOGUE / name)
    # Two features keep the samplers quick, but would leave an angle one degree of freedom.
    X = X if getattr(model, "kernel", None) == "angular" else X[:, 2:]
    if model.n_components:
        model.set_params(n_components=2)
    assert type(model).__name__ == tomllib.loads((CATALOGUE / name).read_text("utf-8"))["estimator"]
    # The papers' own methods are kept as published, so they need not converge, only beat chance.
    as_published = Path(name).stem.startswith(("paper", "sampling"))
    with warnings.catch_warnings():
        if as_published:
            warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(X[::2], y[::2])
    mapped = getattr(model, "metric_", model).transform(X)
    assert knn_accuracy(mapped[::2], y[::2], mapped[1::2], y[1::2]) > (0.5 if as_published else 0.85)


def test_the_index_lists_exactly_the_recipes():
    assert sorted(re.findall(r"\]\((\S+\.toml)\)", INDEX)) == RECIPES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_example_of_the_format_means_what_it_says(tmp_path, encoding):
    path = tmp_path / "recipe.toml"
    path.write_text(re.search(r"```toml\n(.*?)```", INDEX, re.DOTALL)[1], encoding, newline="\r\n")
    settings = read_recipe(path).get_params()
    assert settings["label_noise"] is None
    assert (settings["n_components"], settings["inference__num_chains"]) == (2, 2)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b'estimator = "SVM"', "estimator must be one of 'BLMNN'"),
        (b"n_components = 2", r"below a line \[params\]"),
        (b"params = 3", "params must be a table"),
        (b"[params]\nn_component = 2", "'n_component' is no BLMNN setting; choose from .*n_components"),
        (b"[params]\ncalibrate = False", "line 2.*true, false"),
        (b"[params.inference]\nmax_iter = 2", "params.inference.name must be one of"),
        (b'[params.inference]\nname = "map"\nsteps = 2', "'steps' is no MAP setting"),
        (b'[params.prior]\nname = "hinge"', "params.prior.name must be one of"),
        (b"# caf\xe9", "Save it as UTF-8"),
        pytest.param(b"#" * 2**21, "larger than 1 MiB", id="large"),
    ],
)
def test_a_wrong_recipe_is_refused_with_its_cause(tmp_path, content, reason):
    (path := tmp_path / "recipe.toml").write_bytes(content)
    with pytest.raises(ValueError, match=f"recipe.toml is not a valid recipe: .*{reason}"):
        read_recipe(path)
