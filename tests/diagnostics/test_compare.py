"""compare_inference: one problem, several backends, one table."""

from dataclasses import replace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from exact_posterior import SMALL, two_classes
from scipy import sparse

from bayesdml import BLMNN, compare_inference
from bayesdml.diagnostics import plot_comparison
from bayesdml.inference import CAVI, Gibbs, Laplace

matplotlib.use("Agg")
X, y = two_classes(80)
TIMES = ["seconds", "compile_seconds", "run_seconds"]
TEMPLATE = BLMNN(**SMALL)


def compare(backends, X=X, y=y, **options):
    return compare_inference(X, y, backends, **{"estimator": TEMPLATE} | options)


@pytest.fixture(scope="module")
def table():
    gibbs = Gibbs(num_chains=2, num_samples=500)
    return compare({"map": "map", "laplace": "laplace", "paper": "paper", "cavi": "cavi", "gibbs": gibbs})


def test_each_backend_has_a_row_with_the_figures_that_apply_to_it(table):
    assert list(table.index) == ["map", "laplace", "paper", "cavi", "gibbs"]
    assert table.attrs["reference"] == "gibbs"
    assert list(table.loc["gibbs", ["mean_error", "width_ratio"]]) == [0, 1]
    assert list(table.dropna(subset=["r_hat", "ess"]).index) == ["gibbs"]
    assert list(table.dropna(subset="pareto_k").index) == ["laplace", "cavi"]
    assert table.loc[["map", "laplace"], "mean_error"].max() < 0.2 < table.loc["paper", "mean_error"]
    assert np.isnan(table.loc["map", "width_ratio"])
    assert (table["accuracy"] > 0.7).all()
    assert table["log_loss"].between(0.1, 0.5).all()
    # The best row has the error of its own loss, the others that of a paired difference, which is less.
    assert table["log_loss_se"].idxmax() == table["log_loss"].idxmin() and (table["log_loss_se"] > 0).all()
    assert list(table["problems"].str.contains("Pareto k")) == list(table["pareto_k"] > 0.7)
    assert list(table.index[table["other_model"]]) == ["paper"]
    np.testing.assert_allclose(table["compile_seconds"] + table["run_seconds"], table["seconds"])
    assert len(pd.concat([table, table])) == 10


def test_errors_and_widths_are_relative_to_the_reference():
    def fixed(scale, spread):
        def backend(problem, key):
            # The distance along a is scale |a|^2, and with this factor its sd is spread |a|^2.
            return replace(Laplace()(problem, key), mean=scale * np.eye(2), factor=spread * np.eye(3))

        return backend

    table = compare({"other": fixed(2.3, 0.3), "base": fixed(2, 0.1)}, reference="base")
    np.testing.assert_allclose(
        table.loc["other", ["mean_error", "width_ratio"]].astype(float), [3, 3], rtol=0.07
    )


def test_backends_share_one_problem_without_the_held_out_rows():
    seen = []

    def usual(problem, key):
        seen.append(problem)
        return Laplace()(problem, key)

    def like_paper(problem, key):
        return usual(problem, key)

    like_paper.default_prior_mean = 0.01
    assert list(compare([usual, like_paper], test_size=0.5).index) == ["usual", "like_paper"]
    assert np.shares_memory(seen[0].rows, seen[1].rows) and seen[0].triplets is seen[1].triplets
    assert len(seen[0].rows) == 40
    assert seen[1].prior_mean[0, 0] == 0.01 != seen[0].prior_mean[0, 0]
    assert not hasattr(TEMPLATE, "components_")


def test_a_refusal_or_a_bad_run_keeps_the_other_rows():
    wide = np.random.default_rng(0).normal(size=(80, 55))
    table = compare(["cavi", "laplace"], wide, estimator=BLMNN(label_noise=None))
    assert "max_dims=50" in table.loc["cavi", "problems"]
    assert table.loc["cavi"].drop("problems").isna().all()
    assert table.attrs["reference"] == "laplace" and table.loc["laplace", "width_ratio"] == 1
    table = compare([CAVI(max_iter=1), "map"], reference="map")
    assert "did not converge" in table.loc["CAVI(max_iter=1)", "problems"]
    assert "no spread" in table.loc["map", "problems"] and table["mean_error"].isna().all()


def test_the_table_is_the_same_for_any_form_of_the_input():
    standardised = (X - X.mean(axis=0)) / X.std(axis=0)  # as a frame's columns are
    expected = compare(["laplace", "cavi"], standardised).drop(columns=TIMES)
    for rows in (pd.DataFrame(X, columns=list("abcd")), sparse.csr_array(standardised)):
        table = compare(["laplace", "cavi"], rows, np.array(["a", "b"])[y])
        pd.testing.assert_frame_equal(table.drop(columns=TIMES), expected, rtol=1e-3)


def test_unlabelled_rows_are_never_held_out():
    partial = np.where(np.arange(80) < 40, y, -1)
    table = compare(["laplace"], y=partial, estimator=BLMNN(unlabeled=-1, **SMALL))
    assert table.loc["laplace", "accuracy"] > 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backends": "nuts"}, "must be a list"),
        ({"backends": []}, "must be a list"),
        ({"backends": ["laplace", "nutz"]}, "must be one of"),
        ({"backends": ["laplace", "laplace"]}, "same name"),
        ({"reference": "nuts"}, "name of a row"),
        ({"estimator": "blmnn"}, "must be a BLMNN"),
        ({"test_size": 0.001}, "holds out no row"),
        ({"y": y[1:]}, "one label per row"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"backends": ["laplace"]} | options)


def test_the_plot_shows_the_same_distances_under_the_chosen_rows(table):
    ax = plot_comparison(table.drop("paper"), n_pairs=4)
    lines = {line.get_label(): line.get_ydata() for line in ax.lines[:-1]}
    assert list(lines) == ["map", "laplace", "cavi", "gibbs"]
    np.testing.assert_array_equal(lines["gibbs"], np.ones(4))
    np.testing.assert_allclose(lines["map"], lines["laplace"], rtol=0.02)  # the mode and the mean
    plt.close(ax.figure)
    with pytest.raises(ValueError, match="from compare_inference"):
        plot_comparison(pd.DataFrame())
