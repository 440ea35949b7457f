"""The audit's web page."""

import tempfile
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from bayesdml._findings import Finding
from bayesdml.app.audit import audit, choose_auditor
from bayesdml.app.report import summaries, suspects
from bayesdml.app.report.page import render
from bayesdml.app.tables.table import read_labelled

X, CLASS = load_iris(return_X_y=True)
FLIPPED = [3, 20, 60]
MARKUP = ["<script>f()</script>", '"><img onerror=f()>', "a &amp; b </td><!--"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self._builder = TreeBuilder()
        self.feed(text)
        self.root = self._builder.close()

    def handle_starttag(self, tag, attrs):
        self._builder.start(tag, dict(attrs))
        if tag == "meta":
            self._builder.end(tag)

    def handle_endtag(self, tag):
        assert self._builder.end(tag).tag == tag

    def handle_data(self, data):
        self._builder.data(data)

    def rows(self, table):
        return self.root.findall(f".//table[@id='{table}']/tbody/tr")


def text(element):
    return "".join(element.itertext())


def audit_of(features, labels, trusted=None, ids=None):
    with tempfile.TemporaryDirectory() as folder:
        features.assign(kind=labels).to_parquet(path := f"{folder}/t.parquet")
        table = replace(read_labelled(path, "kind"), trusted=trusted, ids=ids)
    table.file.name = "folder/<u>.csv"
    return audit(choose_auditor(None), table, table.encoded())


def audited(names, trusted=None):
    codes = CLASS.copy()
    codes[FLIPPED] = [2, 1, 0]
    ids = np.array([f"<b>{row}" for row in range(len(X))], dtype=object)
    features = pd.DataFrame(X, columns=list("abcd"))
    return audit_of(features, np.array(names, dtype=object)[codes], trusted, ids)


@pytest.fixture(scope="module")
def found():
    return audited(MARKUP)


def test_users_text_stays_text_and_nothing_is_fetched(found):
    root = Page(render(found)).root
    assert not {element.tag for element in root.iter()} & {"script", "img", "link", "b", "u"}
    assert not {name for element in root.iter() for name in element.attrib} & {"src", "href", "onerror"}
    assert set(MARKUP) <= {text(element) for element in root.iter("bdi")}
    assert text(root.find(".//h1")) == "Label audit of <u>.csv"


def test_the_matrix_has_true_classes_as_rows(found):
    page, labels = Page(render(found)), found.metric.classes_.tolist()
    order = [labels.index(text(row[0])) for row in page.rows("matrix")]
    shares = [[float(cell.get("title")[:-1]) / 100 for cell in row[1:]] for row in page.rows("matrix")]
    np.testing.assert_allclose(shares, found.metric.noise_matrix_[np.ix_(order, order)], atol=6e-5)


def test_suspects_come_with_their_nearest_other_rows(found):
    rows = Page(render(found)).rows("suspects")[:3]
    assert sorted(int(text(row[0])) for row in rows) == FLIPPED
    mapped = found.metric.transform(found.table.features)
    for row in rows:
        at = int(text(row[0]))
        assert [text(cell) for cell in row[1:4]] == [f"<b>{at}", found.given[at], MARKUP[CLASS[at]]]
        listed = [int(item.find("small/bdi").text[3:]) for item in row.iter("li")]
        distances = np.linalg.norm(mapped - mapped[at], axis=1)
        assert at not in listed
        np.testing.assert_allclose(distances[listed], np.sort(distances)[1:6], atol=1e-5)


def test_a_shortened_page_says_so(found, monkeypatch):
    monkeypatch.setattr(summaries, "_MOST_CLASSES", 2)
    monkeypatch.setattr(suspects, "MOST_ROWS", 2)
    page = Page(render(found))
    assert len(page.rows("matrix")) == len(page.rows("suspects")) == 2
    assert "the 2 most confused of 3 classes" in text(page.root)
    assert f"The first 2 of {found.n_suspects} suspects" in text(page.root)
    monkeypatch.setattr(summaries, "_MOST_MATRIX_CLASSES", 2)
    assert "not drawn for more than 2 classes" in render(found)


def test_classes_sort_by_number_and_odd_text_is_tamed():
    page = Page(render(audited(["10", "9", "z\u202e\x1b" + "z" * 5000], np.ones(len(X), dtype=bool))))
    names = [text(row[0]) for row in page.rows("matrix")]
    assert names == ["9", "10", "z\ufffd\ufffdzzzzzz\u2026zzzzzzzzzz"]
    assert "No label is in doubt" in text(page.root)


@pytest.fixture(scope="module")
def mixed():
    rng, codes = np.random.default_rng(0), CLASS.copy()
    codes[FLIPPED] = [2, 1, 0]
    features = pd.DataFrame(
        {
            "noise": rng.normal(size=len(X)),
            "<u>petal": X[:, 2] + 7000.003,
            "note": pd.Series(rng.choice(["<img src=secret>", ""], len(X)), dtype=object),
            "same": 1.0,
        }
    )
    return audit_of(features, np.array(MARKUP, dtype=object)[codes])


def test_values_are_shown_only_on_request(mixed):
    assert "secret" not in render(mixed) and "7001.4" not in render(mixed)
    page = Page(render(mixed, with_values=True))
    assert not {element.tag for element in page.root.iter()} & {"script", "img", "u"}
    row = next(row for row in page.rows("suspects") if text(row[0]) == "3")
    heads, own, *_, suggested, given = (
        [text(cell) for cell in line] for line in row.find(".//table").iter("tr")
    )
    assert heads[1] == "<u>petal" and set(heads[2:]) == {"noise", "note"}
    assert (own[1], suggested[1]) == ("7001.5", "7001.5") and float(given[1]) > 7005
    assert own[heads.index("note")] == (mixed.table.features.note[3] or "blank")


def test_the_column_that_parts_the_classes_comes_first(mixed):
    page = Page(render(mixed))
    shares = {text(row[0]): int(text(row[1])[:-1]) for row in page.rows("columns")}
    assert next(iter(shares)) == "<u>petal" and shares["<u>petal"] > 95
    np.testing.assert_allclose(np.sum(list(shares.values()), axis=0), 100, atol=2)
    assert "Left out: same (constant)" in text(page.root)


def test_the_map_puts_a_suspect_among_its_suggested_class(found):
    circles = list(Page(render(found)).root.iter("circle"))
    dots = [circle for circle in circles if circle.get("class") is None]
    assert len(circles) == len(X) and len(circles) - len(dots) == found.n_suspects
    suspect = next(circle for circle in circles if text(circle).startswith("Row 3:"))
    places = np.array([[float(circle.get(axis)) for axis in ("cx", "cy")] for circle in [suspect, *dots]])
    nearest = dots[np.linalg.norm(places[1:] - places[0], axis=1).argmin()]
    assert nearest.get("fill") == dots[0].get("fill") != suspect.get("fill")


def test_what_diagnose_found_is_on_the_page(found, monkeypatch):
    findings = (Finding("warning", "Rows 1 and 2 are <copies>."), Finding("problem", "The labels are noise."))
    monkeypatch.setattr(found.metric, "_fit_", replace(found.metric._fit_, findings=findings))
    root = Page(render(found)).root
    assert [text(item) for item in root.find(".//ul[@id='findings']")] == [
        each.message for each in findings[::-1]
    ]
    assert "Do not rely on this audit" in text(root)


def test_copies_and_extreme_rows_are_named_and_do_not_squeeze_the_map():
    rows, labels = np.vstack([X, X[:5]]), np.array(list("abc"), dtype=object)[np.r_[CLASS, CLASS[:5]]]
    rows[70] = 99999
    with pytest.warns(UserWarning, match="row 70"):
        found = audit_of(pd.DataFrame(rows, columns=list("abcd")), labels)
    page = Page(render(found))
    said = text(page.root.find(".//ul[@id='findings']"))
    assert "row 70" in said and "150, 151" in said and "99999" not in text(page.root)
    assert np.std([float(circle.get("cx")) for circle in page.root.iter("circle")]) > 80
    assert text(page.rows("columns")[0][0]) in "cd"


def test_a_misspelt_label_is_no_true_class_and_a_placeholder_is_named():
    labels = np.array(["None", "versicolor", "virginica"], dtype=object)[CLASS]
    labels[[70, 75]] = "versicolour"
    with pytest.warns(UserWarning, match="None"):
        found = audit_of(pd.DataFrame(X, columns=list("abcd")), labels)
    page = Page(render(found))
    assert [text(row[0]) for row in page.rows("matrix")] == ["None", "versicolor", "virginica"]
    assert [[text(cell) for cell in row] for row in page.rows("misspellings")] == [
        ["versicolour", "versicolor", "2", "row 70, row 75"]
    ]
    assert not {text(row[0]) for row in page.rows("suspects")} & {"70", "75"}
    assert text(page.root.find(".//table[@id='suspects']//th")) == "Row from 0"
    said = text(page.root.find(".//ul[@id='findings']"))
    assert (
        "'versicolour' for 'versicolor'" in said and "empty those cells" in said and "unlabeled=" not in said
    )
