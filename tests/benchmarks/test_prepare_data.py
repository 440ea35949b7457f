"""The data converters, on tiny files laid out like the public downloads."""

import gzip
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from paths import ROOT
from PIL import Image
from scipy import sparse
from scipy.io import savemat

script = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "prepare_data.py")))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_bytes(content.encode("latin-1") if isinstance(content, str) else content)


def convert(name, folder):
    script.main([name, str(folder), "--data", str(folder / "out")])
    with np.load(folder / "out" / f"{name}.npz", allow_pickle=False) as file:
        return dict(file)


def grey(level):
    return np.full((8, 8), level, np.uint8)


def corner_colour(images, side):
    return np.array([image.convert("RGB").getpixel((0, 0)) for image in images])


def test_mnist_reads_packed_and_unpacked_files(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(2, 784), dtype=np.uint8)
    write(tmp_path / "train-images-idx3-ubyte.gz", gzip.compress(bytes(16) + pixels.tobytes()))
    write(tmp_path / "train-labels-idx1-ubyte.gz", gzip.compress(bytes(8) + bytes([7, 3])))
    write(tmp_path / "t10k-images-idx3-ubyte", bytes(16) + pixels[1].tobytes())
    write(tmp_path / "t10k-labels-idx1-ubyte", bytes(8) + bytes([9]))
    data = convert("mnist", tmp_path)
    np.testing.assert_array_equal(np.vstack([data["X_train"], data["X_test"]]), pixels[[0, 1, 1]])
    assert (data["y_train"].tolist(), data["y_test"].tolist()) == ([7, 3], [9])


def test_har_counts_labels_from_zero(tmp_path):
    write(tmp_path / "activity_labels.txt", "1 WALKING\n2 SITTING\n")
    write(tmp_path / "features.txt", "1 mean()-X\n2 angle(X,gravity)\n")
    for part in ("train", "test"):
        write(tmp_path / part / f"X_{part}.txt", "  2.5e-001 -1.0e+000\r\n  0.0e+000  5.0e-001\r\n")
        write(tmp_path / part / f"y_{part}.txt", "2\n1\n")
        write(tmp_path / part / f"subject_{part}.txt", "4\n30\n")
    data = convert("har", tmp_path)
    assert data["X_test"].tolist() == [[0.25, -1], [0, 0.5]]
    assert data["class_names"][data["y_train"]].tolist() == ["SITTING", "WALKING"]


def test_news20_drops_headers_and_addresses_and_ranks_words_by_documents(tmp_path):
    write(tmp_path / "20news-bydate-train/a/1", "Subject: header\n\nThe Zebra, apple apple apple me@host.org")
    write(tmp_path / "20news-bydate-train/b/2", "Subject: header\n\nzebra! x \xe9 uunet!host!me")
    write(tmp_path / "20news-bydate-test/a/3", "From: zebra\n\napple unseen")
    write(tmp_path / "20news-bydate-test/b/4", "From: zebra\n\n")
    data = convert("news20", tmp_path)
    assert data["vocabulary"].tolist() == ["zebra", "apple"]
    for part, expected in (("train", [[1, 3], [1, 0]]), ("test", [[0, 1], [0, 0]])):
        *contents, shape = (data[f"X_{part}_{key}"] for key in ("data", "indices", "indptr", "shape"))
        assert sparse.csr_array(tuple(contents), shape=tuple(shape)).toarray().tolist() == expected


def test_omniglot_keeps_test_alphabets_out_of_training(tmp_path):
    page = np.ones((105, 105), bool)
    page[:15] = False
    for number, alphabet in ((1, "Greek"), (1, "Latin"), (2, "Greek"), (2, "Tagalog")):
        write(tmp_path / f"images_background_small{number}" / alphabet / "character01" / "1.png", page)
    data = convert("omniglot_small", tmp_path)
    assert data["class_names"][data["y_test"]].tolist() == ["Tagalog/character01"]
    assert data["y_train"].tolist() == [0, 1]
    assert data["X_test"][0].tolist() == [255] * 4 * 28 + [0] * 24 * 28


def test_orl_is_turned_upright_and_halved_within_each_person(tmp_path):
    faces = np.random.default_rng(0).integers(256, size=(8, 32, 32))
    by_column = np.array([face.ravel(order="F") for face in faces])
    savemat(tmp_path / "ORL.mat", {"X": by_column, "Y": np.repeat([1, 2], 4)[:, None]})
    data = convert("orl_faces", tmp_path)
    assert data["y_train"].tolist() == data["y_test"].tolist() == [0, 0, 1, 1]
    first = np.vstack([data["X_train"][:2], data["X_test"][:2]])
    assert sorted(first.tolist()) == sorted(faces[:4].reshape(4, -1).tolist())


def test_music_matches_answers_to_songs_by_id(tmp_path):
    write(tmp_path / "music_genre_gold.csv", "id,f0,f1,class\nr.mp3,1,2,rock\nj.mp3,3,4,jazz\n")
    write(tmp_path / "music_genre_test.csv", "id,f0,f1,class\nt.mp3,5,6,rock\n")
    crowd = ["j.mp3,A,rock", "r.mp3,B,rock", "r.mp3,A,jazz", "r.mp3,C,jazz"]
    write(tmp_path / "music_genre_mturk.csv", "\n".join(["id,annotator,class", *crowd]))
    data = convert("music_crowd", tmp_path)
    assert data["answers"].tolist() == [[0, 1, 0], [1, -1, -1]]
    assert (data["y_train_clean"].tolist(), data["y_train_majority"].tolist()) == ([1, 0], [0, 1])
    assert (data["y_train"][1], data["X_test"].tolist()) == (1, [[5, 6]])


def test_labelme_follows_the_order_of_its_answers(tmp_path):
    for part in ("train", "valid", "test"):
        for number, name in enumerate(script.LABELME):
            write(tmp_path / part / name / f"{name}.jpg", grey(10 * number))
    write(tmp_path / "filenames_train.txt", "coast.jpg\nhighway.jpg\n")
    write(tmp_path / "answers.txt", "-1 -1 7\n0 -1 0\n")
    data = script.labelme_crowd(tmp_path, corner_colour)
    assert (data["X_train"][:, 0].tolist(), data["y_train_clean"].tolist()) == ([50, 0], [5, 0])
    assert (data["answers"].tolist(), data["y_train"].tolist()) == ([[-1, 7], [0, 0]], [7, 0])


def test_scenes_take_their_class_from_their_folder(tmp_path):
    for part in ("train", "test"):
        for name, level in (("Street/1", 200), ("Coast/1", 10), ("Coast/2", 20)):
            write(tmp_path / part / f"{name}.jpg", grey(level))
    data = script.scenes15(tmp_path, corner_colour)
    assert (data["X_test"][:, 0].tolist(), data["y_test"].tolist()) == ([10, 20, 200], [0, 0, 1])


def test_cifar_pairs_images_with_human_labels_and_notices_another_order(tmp_path):
    for number, label in ((1, 4), (2, 6)):
        write(tmp_path / f"data_batch_{number}.bin", bytes([label, *np.repeat([number, 100, 200], 1024)]))
    keys = ("clean_label", "aggre_label", "worse_label", "random_label1", "random_label2", "random_label3")
    human = {key: np.array([4 + shift, 6]) for shift, key in enumerate(keys)}
    np.save(tmp_path / "CIFAR-10_human.npy", human)
    data = script.cifar10n(tmp_path, corner_colour, n_train=1, n_test=1)
    assert (data["X_test"].tolist(), data["y_test"].tolist()) == ([[2, 100, 200]], [6])
    assert (data["y_train"].tolist(), data["answers"].tolist()) == ([7], [[7, 8, 9]])
    np.save(tmp_path / "CIFAR-10_human.npy", human | {"clean_label": np.array([6, 4])})
    with pytest.raises(SystemExit, match="order"):
        script.cifar10n(tmp_path, corner_colour, n_train=1, n_test=1)


@pytest.mark.parametrize("name", script.CONVERTERS)
def test_an_empty_source_points_to_the_instructions(tmp_path, name):
    with pytest.raises(SystemExit, match=r"incomplete.*docs/results/data\.md"):
        convert(name, tmp_path)
