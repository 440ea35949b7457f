"""`transform` is centred, so that columns far from the origin keep their digits in a float32 index."""

import numpy as np
import pytest
from paths import ROOT
from scipy import sparse
from scipy.spatial.distance import cdist
from toys import blobs

from bayesdml import BLMNN, DDML, LMNN, load

X, Y = blobs(150, 4)
X = X * [0.01, 0.01, 2, 5] + [51.5, -120, 2020, 300]


@pytest.mark.parametrize(
    "estimator", [BLMNN(calibrate=False), LMNN(), DDML(diversity=0.0, prior_precision=1.0)]
)
def test_it_is_centred_as_pca_is_and_stays_so_in_a_file(estimator, tmp_path):
    mapped = estimator.fit(X, Y).transform(X)
    np.testing.assert_allclose(estimator.mean_, X.mean(axis=0))
    np.testing.assert_allclose(mapped, (X - estimator.mean_) @ estimator.components_.T, atol=1e-9)
    np.testing.assert_allclose(estimator.transform(sparse.csr_array(X)), mapped, atol=1e-6)
    narrow = mapped.astype(np.float32)
    expanded = (narrow[:100] ** 2).sum(axis=1) - 2 * narrow[100:] @ narrow[:100].T
    np.testing.assert_array_equal(expanded.argmin(axis=1), cdist(mapped[100:], mapped[:100]).argmin(axis=1))
    estimator.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(load(tmp_path / "model.npz").transform(X), mapped)


def test_an_older_file_has_no_mean_even_when_it_is_saved_again(tmp_path):
    load(ROOT / "tests" / "fixtures" / "format_3" / "default.npz").save(tmp_path / "model.npz", rows=True)
    assert not load(tmp_path / "model.npz").mean_.any()
