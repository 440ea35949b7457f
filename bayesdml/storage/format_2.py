"""Format 2, frozen: its upgrade to a document of format 3. It may depend on no present class."""

from typing import Any

# They were the defaults, and meant what "auto" does.
_DEFAULTS = {"max_dims": 100, "prior_variance": 0.1}


def upgrade(document: dict[str, Any]) -> dict[str, Any]:
    if document["estimator"] not in ("blmnn", "classifier"):
        return document
    fitted = document["fitted"]
    if fitted is not None:
        result = fitted["result"]
        changes = {
            "settings": _settings(result["settings"]),
            "feature_map": _feature_map(result["feature_map"]),
        }
        fitted = fitted | {"result": result | changes}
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
    return others | {
        "maps": [linear, {"kind": "landmarks", "landmarks": kernel["landmarks"], "gamma": kernel["gamma"]}]
    }
