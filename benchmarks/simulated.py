"""A simulated stand-in for the BLMNN paper's face-retrieval set, which is not available."""

import numpy as np

from bayesdml.evaluation import flip_labels

N_FEATURES, N_CLASSES, NOISE_RATE, N_TEST_CLASSES, TEST_ROWS_PER_CLASS = 100, 1200, 0.2, 300, 20


def simulated_faces(n_rows: int = 90_000, seed: int = 0) -> dict[str, np.ndarray]:
    """Return training rows with 20% wrong labels, and test rows of 300 classes that are not among them.

    A row is its identity's Gaussian centre, plus noise, plus large "pose and lighting" variation in 20
    directions that all identities share. The keys are those of the real data sets.
    """
    rng = np.random.default_rng(seed)
    identity_axes = np.linalg.qr(rng.normal(size=(N_FEATURES, N_FEATURES)))[0]
    nuisance_axes = np.linalg.qr(rng.normal(size=(N_FEATURES, 20)))[0].T
    spectrum = np.geomspace(1.2, 0.3, N_FEATURES)
    centres = rng.normal(size=(N_CLASSES + N_TEST_CLASSES, N_FEATURES)) * spectrum @ identity_axes

    def draw(labels: np.ndarray) -> np.ndarray:
        rows = 0.7 * rng.standard_normal((len(labels), N_FEATURES), dtype=np.float32)
        rows += centres.astype(np.float32)[labels]
        rows += (1.3 * rng.normal(size=(len(labels), 20))).astype(np.float32) @ nuisance_axes.astype(
            np.float32
        )
        return rows

    y_test = N_CLASSES + np.repeat(np.arange(N_TEST_CLASSES), TEST_ROWS_PER_CLASS)
    X_test, y_clean = draw(y_test), rng.permutation(np.arange(n_rows) % N_CLASSES)
    return {
        "X_train": draw(y_clean),
        "y_train": flip_labels(y_clean, NOISE_RATE, random_state=seed),
        "y_train_clean": y_clean,
        "X_test": X_test,
        "y_test": y_test,
    }
