"""Recipes: TOML files that name an estimator and its settings."""

import codecs
import os
import tomllib
from typing import TYPE_CHECKING

import bayesdml
from bayesdml._checks import check_choice
from bayesdml.inference.registry import BACKENDS, backend_class
from bayesdml.models.registry import LIKELIHOODS, PRIORS

if TYPE_CHECKING:
    from bayesdml.estimators.base import Estimator

_ESTIMATORS = ("BLMNN", "BLMNNClassifier", "DDML", "LMNN")
_MOST_BYTES = 2**20


def read_recipe(path: str | os.PathLike[str]) -> "Estimator":
    """Return the unfitted estimator that a recipe describes. models/README.md gives the format."""
    with open(path, "rb") as file:
        content = file.read(_MOST_BYTES + 1)
    try:
        recipe = _parse(content)
        estimator = getattr(
            bayesdml, check_choice("estimator", recipe.get("estimator", "BLMNN"), _ESTIMATORS)
        )
        params = _settings(recipe.get("params", {}), estimator)
        for part, known in (("inference", BACKENDS), ("prior", PRIORS), ("likelihood", LIKELIHOODS)):
            if isinstance(options := params.get(part), dict):
                name = check_choice(f"params.{part}.name", options.pop("name", None), known)
                kind = (PRIORS | LIKELIHOODS).get(name) or backend_class(name)
                params[part] = kind(**_settings(options, kind))
        return estimator(**params)
    except ValueError as error:
        raise ValueError(f"{path} is not a valid recipe: {error}") from None


def _parse(content: bytes) -> dict[str, object]:
    if len(content) > _MOST_BYTES:
        raise ValueError("it is larger than 1 MiB. Give a TOML file of settings.")
    # Windows PowerShell writes UTF-16.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        recipe = tomllib.loads(content.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f'{error}. In TOML, write name = "text", true, false, or "none" for None.') from None
    for key in recipe:
        if key not in ("estimator", "params"):
            raise ValueError(f"{key!r} is neither estimator nor params. Settings go below a line [params].")
    return recipe


def _settings(table: object, owner: type) -> dict[str, object]:
    if not isinstance(table, dict):
        raise ValueError("params must be a table: write [params] on a line of its own, above the settings.")
    allowed = owner().get_params(deep=False)
    for key in table:
        if key not in allowed:
            raise ValueError(f"{key!r} is no {owner.__name__} setting; choose from {', '.join(allowed)}.")
    # TOML has no null. column_scaling is the one setting for which "none" is a choice of its own.
    return {
        key: None if value == "none" and key != "column_scaling" else value for key, value in table.items()
    }
