"""Opening a model file."""

from os import PathLike
from typing import Any

from bayesdml.estimators.blmnn import BLMNN
from bayesdml.estimators.classifier import BLMNNClassifier
from bayesdml.estimators.ddml import DDML
from bayesdml.estimators.gallery import Gallery
from bayesdml.estimators.lmnn import LMNN
from bayesdml.storage import model_file

_CLASSES: dict[str, Any] = {each._KIND: each for each in (BLMNN, BLMNNClassifier, DDML, LMNN)}


def load(path: str | PathLike[str]) -> Any:
    """Open a file that `save` wrote, in this release or an earlier one. No code in the file is run.

    Parameters
    ----------
    path : str or path
        The file of a model, or of a gallery.

    Returns
    -------
    estimator or Gallery
        The fitted estimator or the gallery, which gives the same answers as the one that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or comes from a newer format.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import LMNN, load
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     LMNN().fit(*load_iris(return_X_y=True)).save(pathlib.Path(folder, "iris.npz"))
    ...     load(pathlib.Path(folder, "iris.npz")).components_.shape
    (4, 4)
    """
    return model_file.read(path, _build)


def _build(document: dict[str, Any]) -> object:
    gallery = document.pop("gallery", None)
    model = _CLASSES[document["estimator"]]._from_document(document)
    return model if gallery is None else Gallery._from_document(model, gallery)
