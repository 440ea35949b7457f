"""Released formats, frozen, each with its upgrade to the next. Nothing here depends on a present class.

Format 1 named the classes and attributes of the first release, and so did its pickles. Here those classes
are bare holders of attributes.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from bayesdml.storage.values import decode

ESTIMATORS = {"BLMNN": "blmnn", "BLMNNClassifier": "classifier", "DDML": "ddml", "LMNN": "lmnn"}
_BACKENDS = {name: name.lower() for name in "MAP Laplace Paper CAVI SVI NUTS Gibbs Importance".split()}  # noqa: SIM905
_POSTERIORS = {
    "PointEstimate": ("point", ["mean"]),
    "DenseGaussian": ("gaussian", ["mean", "factor", "scale"]),
    "StructuredGaussian": ("entrywise", ["mean", "entry_variance", "diagonal_factor", "shift"]),
    "Draws": ("draws", ["packed", "weights"]),
    "DowndatedPrior": ("downdated", ["mean", "prior_variance", "rows", "mass", "inverse_b"]),
}
FIRST_SETTINGS = (
    *("inference", "label_noise", "calibrate", "n_components", "max_dims", "column_scaling", "n_targets"),
    *("n_impostors", "drop_satisfied", "triplet_weight", "prior_mean", "prior_variance", "progress"),
)
_DDML_RESULTS = (
    *("feature_weights", "diversity", "prior_precision", "search_results", "threshold", "objective"),
    "converged",
)


class Part:
    """An object of the first release. Its class has the name that it had then."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{type(self).__name__} lacks {name!r}")


def part_class(name: str) -> type[Part]:
    return type(name, (Part,), {})


def read_format_1(tree: object, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return the format 2 document for the "model" of a format 1 header."""

    def finish(node: dict[str, Any]) -> object:
        if not isinstance(node.get("class"), str):
            return node
        if node["class"] in ESTIMATORS:
            return upgrade_format_1(ESTIMATORS[node["class"]], node["fields"], node.get("fitted", {}))
        part = part_class(node["class"])()
        vars(part).update(node["fields"])
        return part

    return decode(tree, arrays, finish)


def read_pickle_1(
    state: dict[str, Any], estimator: str, setting_names: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the format 2 document for pickled attributes, and those that it has no place for."""
    settings = {name: value for name, value in state.items() if name in setting_names}
    others = {name: value for name, value in state.items() if name not in settings}
    if estimator == "classifier" and "metric_" in others:
        others["metric_"] = others["metric_"]._document()
    return upgrade_format_1(estimator, settings, others), others


def upgrade_format_1(estimator: str, settings: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the format 2 document for an estimator, and take what it has used out of `attributes`.

    A classifier's "metric_" must be a document already.
    """
    settings = {name: _setting(value) for name, value in settings.items()}
    document = {"estimator": estimator, "settings": settings, "fitted": None}
    if "n_features_in_" not in attributes:
        return document
    columns = {
        "count": attributes.pop("n_features_in_"),
        "names": attributes.pop("feature_names_in_", None),
        "order": attributes.pop("_column_order_", None),
    }
    n_iter = attributes.pop("n_iter_")
    if estimator == "classifier":
        del attributes["classes_"]
        return document | {"fitted": attributes.pop("metric_")["fitted"]}
    roster = {
        "id_column": attributes.pop("_id_column_", None),
        "ids": attributes.pop("_row_ids_", None),
        "labels": attributes.pop("_row_labels_", None),
        "mapped": attributes.pop("_mapped_rows_", None),
    }
    result = {"components": attributes.pop("components_"), "steps": int(n_iter), "details": {}}
    if estimator == "blmnn":
        result = {"settings": {name: settings[name] for name in FIRST_SETTINGS}} | _fit(attributes)
    elif estimator == "ddml":
        result["details"] = {name: attributes.pop(f"{name}_") for name in _DDML_RESULTS}
    return document | {"fitted": {"columns": columns, "result": result, "roster": roster}}


def _is_ours(value: object, names: Any) -> bool:
    return type(value).__name__ in names and type(value).__module__.startswith("bayesdml.")


def _setting(value: object) -> object:
    if _is_ours(value, _BACKENDS):
        return {"options": f"backend {_BACKENDS[type(value).__name__]}", "values": dict(vars(value))}
    if isinstance(value, Part):
        raise ValueError(f"a setting holds a {type(value).__name__}")
    return value


def _take(part: object, *names: str, **renamed: str) -> dict[str, Any]:
    sources = {name: name for name in names} | renamed
    return {key: getattr(part, name) for key, name in sources.items()}


def _fit(attributes: dict[str, Any]) -> dict[str, Any]:
    predictive, problem = attributes.pop("_predictive_"), attributes.pop("problem_")
    own, is_calibrated = attributes.pop("backend_posterior_"), attributes.pop("calibrated_")
    triplets = _take(problem.triplets, "anchors", "weights", closer="targets", farther="impostors")
    kept, factor = predictive.kept, predictive.factor
    if is_calibrated and len(factor) < factor.shape[1]:  # it was kept only beside the backend's own spread
        values, vectors = np.linalg.eigh(own.mean)
        tapered = (vectors * np.maximum(values, 0)) @ vectors.T
        kept = np.linalg.pinv(tapered, rtol=1e-12, hermitian=True) @ factor.T @ factor
    return {
        "feature_map": {"kind": "linear"}
        | _take(attributes.pop("_space_"), "centre", axes="projection", dims="n_dims"),
        "rows": predictive.rows,
        "problem": _take(problem, "rows", "prior_mean", "prior_variance", "start", "progress")
        | {"comparisons": {"kind": "triplets"} | triplets},
        "posterior": _posterior(own),
        "root": factor,
        "kept": kept,
        "calibrated": _posterior(predictive.posterior) if is_calibrated else None,
        "labels": _labels(attributes) if "classes_" in attributes else None,
        "findings": [{"level": "failure", "message": text} for text in own.report.problems],
        "seed": attributes.pop("_seed_"),
    }


def _posterior(posterior: Any) -> object:
    if not _is_ours(posterior, _POSTERIORS):
        return posterior  # a user's own, from a pickle
    kind, names = _POSTERIORS[type(posterior).__name__]
    report = _take(posterior.report, "trace", "trace_name", "sample_stats", "problems")
    report["steps"] = int(posterior.report.n_iter)
    report["figures"] = {name: float(value) for name, value in posterior.report.diagnostics.items()}
    fields = _take(posterior, *names, **({"triplets": "indices"} if kind == "downdated" else {}))
    return {"kind": kind, "report": report} | fields


def _labels(attributes: dict[str, Any]) -> dict[str, Any]:
    classes, found = attributes.pop("classes_"), attributes.pop("_labels_")
    inferred = np.searchsorted(classes, attributes.pop("inferred_labels_"))
    labels = {
        "classes": classes,
        "noise_rate": attributes.pop("noise_rate_"),
        "verdicts": {"inferred": inferred, "wrong": attributes.pop("mislabel_proba_")},
    }
    if found is None:
        return labels
    kernel = found.predictor.kernel
    predictor = _take(found.predictor, "beliefs", "weights") | {
        "gaussians": _take(found.predictor.gaussians, "whitening", "means", "counts"),
        "kernel": kernel and _take(kernel, "landmarks", "gamma", "coefficients", "intercept"),
    }
    confusion = _take(found.confusion, "counts", "shares", "rate", "strength", fixed="is_fixed")
    return labels | {"confusion": confusion, "predictor": predictor}


# They were the defaults, and meant what "auto" does.
_DEFAULTS = {"max_dims": 100, "prior_variance": 0.1}


def upgrade_format_2(document: dict[str, Any]) -> dict[str, Any]:
    if document["estimator"] not in ("blmnn", "classifier"):
        return document
    fitted = document["fitted"]
    if fitted is not None:
        result = fitted["result"]
        settings, space = _settings(result["settings"]), _feature_map(result["feature_map"])
        fitted = fitted | {"result": result | {"settings": settings, "feature_map": space}}
    return document | {"settings": _settings(document["settings"]), "fitted": fitted}


def _settings(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {name: "auto" for name, value in _DEFAULTS.items() if settings.get(name) == value}


def _feature_map(space: dict[str, Any]) -> dict[str, Any]:
    kernel, others = space.get("kernel"), {key: value for key, value in space.items() if key != "kernel"}
    if "maps" in space:  # the metric in a pickled classifier of format 1 has been upgraded on its own
        return space
    if kernel is None or kernel["kind"] != "rbf":
        return others | {"maps": [kernel] if kernel else []}
    linear = {"kind": "affine", "centre": kernel["centre"], "axes": kernel["axes"]}
    landmarks = {"kind": "landmarks", "landmarks": kernel["landmarks"], "gamma": kernel["gamma"]}
    return others | {"maps": [linear, landmarks]}


def upgrade_format_3(document: dict[str, Any]) -> dict[str, Any]:
    if not (fitted := document["fitted"]) or not fitted.get("matcher"):
        return document
    matcher = dict(fitted["matcher"])
    matcher["lengths"] = matcher.pop("overlap", {}).get("lengths")
    return document | {"fitted": fitted | {"matcher": matcher}}
