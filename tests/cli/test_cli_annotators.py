"""Several annotators, groups and blemished tables on the command line, and the plot of annotators."""

import io
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from test_report import Page, text
from toys import blobs

import bayesdml
from bayesdml import BLMNN
from bayesdml.app.tables.roles import ReadOptions
from bayesdml.app.tables.table import read_labelled
from bayesdml.cli import main
from bayesdml.diagnostics import plot_annotators
from bayesdml.evaluation import flip_labels

ROWS, CODES = blobs(150, 4, 3, separation=2.0)
NAMES, RNG = np.array(["ash", "elm", "oak"], dtype=object), np.random.default_rng(0)
X, TRUE = pd.DataFrame(ROWS, columns=list("abcd")), NAMES[CODES]
KEYED = X.assign(key=[f"{row:04}" for row in range(len(X))])
# Simulated: one is careful, one guesses, and one swaps two classes.
ANSWERS = pd.DataFrame(
    {
        "by <b>careful": flip_labels(TRUE, 0.1, random_state=0),
        "by guesser": RNG.choice(NAMES, len(X)),
        "by swapper": NAMES[[0, 2, 1]][CODES],
        "by usual": flip_labels(TRUE, 0.2, random_state=1),
    }
).mask(RNG.random((len(X), 4)) < 0.2)
ANSWERS.iloc[7] = None


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    KEYED.join(ANSWERS).to_csv("wide.csv", index=False)
    KEYED.to_csv("items.csv", index=False)
    long = ANSWERS.assign(task=range(len(X))).melt("task", var_name="worker", value_name="answer").dropna()
    long.rename_axis("id").to_csv("long.csv")  # its tasks have lost their leading zeros

    def run(command, status=0):
        got, (out, err) = main(shlex.split(command)), capsys.readouterr()
        assert got == status, err
        return pd.read_csv(io.StringIO(out), index_col=0).sort_index() if out else None, err

    return run


@pytest.fixture(scope="module")
def model():
    return BLMNN("map", calibrate=False).fit(X, answers=ANSWERS)


def test_wide_and_long_answers_give_the_librarys_audit(run, model):
    wide, said = run("audit wide.csv --label 'by *' --id key --report page.html")
    assert f"{ANSWERS.count().sum()} answers from 4 annotators, 3 classes and 4 features" in said
    pd.testing.assert_frame_equal(run("audit items.csv --answers long.csv --id key")[0], wide)
    assert wide.suggested_label.tolist() == model.inferred_labels_.tolist()
    np.testing.assert_allclose(wide.suggested_proba, model.label_proba_.max(axis=1), atol=1e-4)
    assert wide.review_rank.argsort()[:10].tolist() == model.suggest_review(10).tolist()
    assert (wide.suggested_label != TRUE).sum() < (wide.given_label != TRUE).sum()
    # Among tied answers, the given label is the one that mislabel_proba is about.
    is_changed = (wide.given_label != wide.suggested_label) & wide.given_label.notna()
    assert wide.mislabel_proba[is_changed].min() > 0.5

    page = Page(Path("page.html").read_text("utf-8"))
    people = {text(row[0]): [text(cell) for cell in row[1:]] for row in page.rows("annotators")}
    assert list(people)[2:] == ["by usual", "by <b>careful"] and not list(page.root.iter("b"))
    assert people["by swapper"][3].startswith(("elm for oak", "oak for elm"))
    assert people["by usual"][:2] == [
        str(ANSWERS["by usual"].count()),
        f"{model.annotators_.accuracy.iloc[3]:.0%}",
    ]
    assert [int(text(row[0])) for row in page.rows("checks")] == model.suggest_review(20).tolist()


def test_the_loop_settles_the_rows_that_were_checked(run):
    before = run("audit items.csv --answers long.csv --id key --review review.csv")[0]
    review = pd.read_csv("review.csv", dtype={"key": str})
    checked = review.review_rank <= 15
    review.assign(reviewed_label=np.where(checked, TRUE, "")).to_csv("review.csv", index=False)
    after = run("audit review.csv --answers long.csv --id key")[0]
    assert (
        after.suggested_label[checked].tolist()
        == after.given_label[checked].tolist()
        == TRUE[checked].tolist()
    )
    assert after.review_rank[checked].min() > len(X) - 20
    assert (after.suggested_label != TRUE).sum() < (before.suggested_label != TRUE).sum()
    run("fit review.csv --answers long.csv --id key -o model.npz --keep-rows")
    assert bayesdml.load("model.npz").annotators_.answers.tolist() == ANSWERS.count().tolist()
    assert (run("predict model.npz items.csv")[0].predicted_label == TRUE).mean() > 0.85


def test_a_column_that_repeats_the_answers_is_no_feature(run):
    KEYED.assign(consensus=TRUE).join(ANSWERS).to_csv("leaky.csv", index=False)
    Path("quick.toml").write_text('[params]\ninference = "map"\ncalibrate = false')
    run("fit leaky.csv --label '*ful' --label 'by usual' --ignore '*er' --id key --config quick.toml -o m")
    assert bayesdml.load("m").column_summary_.type["consensus"] == "ignore"


def read(folder, table, answers=None, label=None, **options):
    (folder / "t.csv").write_text(table)
    (folder / "a.csv").write_text(answers or "")
    reading = ReadOptions(id="key" if table.startswith("key") else None)
    path = answers and folder / "a.csv"
    return read_labelled(folder / "t.csv", label, reading, answers=path, keep_unlabeled=True, **options)


def test_gaps_and_whole_numbers_are_read_as_exports_write_them(tmp_path):
    with pytest.warns(UserWarning, match="'NA' is taken for no answer"):
        table = read(tmp_path, "x,p,q,r\n5,1,1.0,NA\n7,2,,NA\n4,1,2.0,2\n", label="p,q,r")
    assert table.labels.tolist() == ["1", "2", "2"] and len(table.crowd) == 6
    with pytest.warns(UserWarning, match="1 line repeating"):
        table = read(tmp_path, "x\n5\n7\n4\n", "row,rater,label\n2,p,a\n0,p,b\n2,p,a\n2,q,a\n1,q,\n")
    assert table.labels.tolist() == ["b", "", "a"] and len(table.crowd) == 3
    table = read(tmp_path, "key,x\nu,5\nv,7\n", "p,q,r\na,v,w\nb,u,w\na,v,z\n", answer_columns=list("qrp"))
    assert table.labels.tolist() == ["b", "a"]


@pytest.mark.parametrize(
    ("table", "answers", "reason"),
    [
        ("key,x\nu,5\nv,7\n", "key,worker,label\nu,p,a\nw,p,b\n", r"no row for the item on line 3 \('w'\)"),
        ("key,x\nu,5\nu,7\n", "key,worker,label\nu,p,a\nu,q,b\n", "several rows of the table have the id"),
        ("key,x\nu,5\nv,7\n", "key,worker,label\nu,,a\nv,q,b\n", "annotator is blank on line 2"),
        ("key,x\nu,5\nv,7\n", "key,who,label\nu,p,a\nv,q,b\n", "holds the annotator.*--answer-columns"),
        ("x\n5\n7\n4\n", "task,worker,label\n1,p,a\n2,p,b\n", "say with --id"),
    ],
)
def test_answers_that_cannot_be_matched_are_refused(tmp_path, table, answers, reason):
    with pytest.raises(ValueError, match=rf"a\.csv: .*{reason}"):
        read(tmp_path, table, answers)


def test_one_file_may_hold_the_features_and_a_line_for_each_answer(run):
    lines = pd.read_csv("long.csv").assign(key=lambda long: KEYED.key.to_numpy()[long.task])
    lines = KEYED.merge(lines[["id", "key", "worker", "answer"]], how="left")
    lines.to_csv("studio.csv", index=False)
    found, said = run("audit studio.csv --answers studio.csv --id key --review studio.xlsx")
    pd.testing.assert_frame_equal(found, run("audit items.csv --answers long.csv --id key")[0], atol=1e-4)
    assert "left out 'id', which differs between the answers" in said

    review = pd.read_excel("studio.xlsx", dtype={"key": str, "reviewed_label": object})
    assert review.suggested_label.tolist() == found.suggested_label[review.key.astype(int)].tolist()
    review.loc[1, "reviewed_label"] = "oak"  # on the first item's second line
    review.to_csv("review.csv", index=False)
    assert (
        run("audit review.csv --answers review.csv --id key --review review.csv")[0].suggested_label[0]
        == "oak"
    )
    review.loc[0, ["a", "reviewed_label"]] = 9, "elm"
    review.to_csv("review.csv", index=False)
    said = run("audit review.csv --answers review.csv --id key", 1)[1]
    assert "column 'a' differs between line 3" in said and "column 'reviewed_label' differs" in said


def test_a_trusted_row_needs_one_label(tmp_path, run):
    with pytest.raises(ValueError, match="line 3 is trusted, but its answers differ"):
        read(tmp_path, "x,p,q,ok\n5,a,a,x\n7,a,b,x\n4,b,b,\n", label="p,q", trusted="ok")
    Path("lmnn.toml").write_text('estimator = "LMNN"')
    assert "cannot weigh several" in run("fit wide.csv --label 'by*' --id key --config lmnn.toml -o m", 1)[1]


def test_the_plot_shows_each_annotators_confusions(model):
    figure = plot_annotators(model)
    panels = {ax.get_title().partition(":")[0]: ax.images[0].get_array() for ax in figure.axes[:4]}
    assert list(panels)[-1] == "by <b>careful"
    np.testing.assert_allclose(panels["by swapper"], model.annotator_confusion("by swapper"))
    assert panels["by swapper"].argmax(axis=1).tolist() == [0, 2, 1]
    ax = plot_annotators(model, ["by swapper"], max_classes=2).axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["elm", "oak"]
    plt.close("all")
    for annotators, reason in (("by usual", "must be a list"), (["nobody"], "no annotator 'nobody'")):
        with pytest.raises(ValueError, match=reason):
            plot_annotators(model, annotators)


def audit(run, rows, labels, options=""):
    rows.assign(kind=labels).to_csv("t.csv", index=False)
    found, said = run(f"audit t.csv --label kind {options}")
    return found.mislabel_proba.to_numpy(), said


def test_copies_extreme_rows_and_groups_leave_the_suspects_as_they_are(run):
    rows = pd.DataFrame(blobs(150, 4, 3, separation=4.0)[0], columns=list("abcd"))
    given = flip_labels(TRUE, 0.15, random_state=0)
    plain = audit(run, rows, given)[0]
    assert ((plain > 0.5) != (given != TRUE)).sum() <= 4

    doubts, said = audit(run, pd.concat([rows, rows]), np.tile(given, 2))
    assert doubts == pytest.approx([*plain, *plain], abs=0.01) and "note: Copies or near copies" in said
    doubts, said = audit(run, rows.mask(np.arange(150)[:, None] == np.zeros(4), 99999), given)
    assert np.abs(doubts - plain)[1:].mean() < 0.02 and ((doubts > 0.5) != (plain > 0.5))[1:].sum() <= 2
    assert "warning: X has extreme values in row 0" in said

    # Six takes of each row share its label, and each lies nearest to the others.
    many = pd.DataFrame(RNG.normal(size=(150, 12))).add_prefix("n").join(rows).iloc[np.arange(900) // 6]
    many = (many + 0.4 * RNG.normal(size=many.shape)).assign(take=many.index.map("T{}".format))
    is_wrong = (given != TRUE).repeat(6)
    doubts, said = audit(run, many, given.repeat(6), "--groups take")
    assert "900 rows in 150 groups" in said and ((doubts > 0.5) != is_wrong).mean() < 0.05
    assert np.mean(audit(run, many, given.repeat(6), "--ignore take")[0][is_wrong] > 0.5) < 0.2


def test_compare_takes_annotators_and_holds_out_whole_groups(run):
    # A label says nothing of its rows but whose they are, so only a group that is split can predict it.
    rng, owner = np.random.default_rng(0), np.arange(240) // 4
    rows = pd.DataFrame(rng.normal(size=(60, 6))[owner] + 0.2 * rng.normal(size=(240, 6))).add_prefix("x")
    rows.assign(ann=owner % 3, bo=owner % 3, owner=owner).to_csv("t.csv", index=False)
    split, whole = (
        run(f"compare t.csv --label ann,bo --backends map {option} owner")[0].accuracy["map"]
        for option in ("--ignore", "--groups")
    )
    assert whole < 0.6 < split


def test_unrelated_labels_draw_a_warning_and_no_sure_accusation(run):
    X.assign(kind=RNG.choice(["p", "q"], len(X))).to_csv("t.csv", index=False)
    found, said = run("audit t.csv --label kind")
    assert "warning: The features do not tell the classes apart" in said and found.mislabel_proba.max() < 0.9
