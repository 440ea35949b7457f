"""Every answer that a fitted estimator gives through the public API of the first release, as plain lists."""

import re

import numpy as np
import pandas as pd

ATTRIBUTES = (
    *("classes_", "inferred_labels_", "mislabel_proba_", "noise_rate_", "noise_matrix_", "calibrated_"),
    *("feature_weights_", "diversity_", "prior_precision_", "search_results_", "threshold_", "objective_"),
    "converged_",
)


def answers(model, queries):
    names = getattr(model, "feature_names_in_", None)
    Q = queries if names is None else pd.DataFrame(queries, columns=names)
    R = Q[::-1]
    # An old file keeps unlabeled=None, which was the default and so was not shown.
    found = {
        "repr": re.sub("(, )?unlabeled=None", "", " ".join(repr(model).split())),
        "n_iter": model.n_iter_,
    }
    if hasattr(model, "metric_"):
        found |= {"proba": model.predict_proba(Q), "predicted": model.predict(Q)}
        model = model.metric_
    found |= {"transform": model.transform(Q), "components": model.components_}
    for name in ATTRIBUTES:
        if hasattr(model, name):
            found[name] = getattr(model, name)
    if hasattr(model, "problem_"):
        problem, own = model.problem_, model.backend_posterior_
        found["lengths"], found["nearest"] = model.kneighbors(Q)
        found |= {"rows": problem.rows[:3], "prior": problem.prior_mean * problem.prior_variance}
        found |= {"weight": problem.triplets.weights.sum(), "own mean": own.mean}
        found |= {"trace": own.report.trace[-3:], "figures": list(own.report.diagnostics.values())}
    if hasattr(model, "posterior_"):
        distance = model.predict_distance(Q, R)
        found |= {"std": distance.std, "interval": distance.interval(), "draws": distance.sample(2, 0)}
        found |= {"closer": model.prob_closer(Q, R, 0 * Q), "matrix": model.posterior_.sample(1, 0)}
        found["among nearest"] = model.neighbor_proba(Q, n_draws=20)[0]
    found = {name: np.asarray(value) for name, value in found.items()}
    return {name: (v.astype(str) if v.dtype == object else v).tolist() for name, v in found.items()}
