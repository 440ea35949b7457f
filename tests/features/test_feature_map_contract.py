"""What every feature map must do."""

import numpy as np
import pytest
from scipy import sparse
from toys import blobs

from bayesdml import BLMNN, load
from bayesdml.features.kernels import KERNELS

X, Y = blobs(90, 6)
A, B = blobs(20, 6, seed=1)[0], blobs(20, 6, seed=2)[0]


@pytest.fixture(scope="module", params=[None, *KERNELS])
def model(request):
    return BLMNN(kernel=request.param, max_dims=4, calibrate=False).fit(X, Y)


def test_the_metric_is_linear_in_what_it_encodes(model):
    offsets = model.encode(A) - model.encode(B)
    expected = np.einsum("nd,de,ne->n", offsets, model.get_mahalanobis_matrix(), offsets)
    np.testing.assert_allclose(model.predict_distance(A, B).mean, expected, rtol=1e-4)
    assert not model.predict_distance(A, A).mean.any()


def test_a_row_is_mapped_alike_alone_in_a_batch_and_sparse(model):
    np.testing.assert_allclose(model.transform(A[:1]), model.transform(A)[:1], atol=1e-5)
    np.testing.assert_allclose(model.transform(sparse.csr_array(A)), model.transform(A), atol=1e-5)


def test_a_training_row_is_where_the_fit_put_it(model):
    distances, found = model.kneighbors(X, 1)
    assert (found[:, 0] == np.arange(len(X))).all() and distances.max() < 1e-3


def test_it_is_saved_whole(model, tmp_path):
    model.save(tmp_path / "model.npz", rows=True)
    np.testing.assert_array_equal(load(tmp_path / "model.npz").transform(A), model.transform(A))
