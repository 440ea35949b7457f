"""The manual's examples run, its links resolve, and its reference is current and complete."""

import doctest
import inspect
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("models/**/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
API = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "make_reference.py")))
EXPORTED = {name: value for module in API.MODULES for name, value in API.exported(module).items()}
DOCUMENTED = EXPORTED | API.received()

# Released names are kept for good: never remove one. A new name needs only its module's __all__.
RELEASED = {
    "bayesdml": ("BLMNN BLMNNClassifier DDML LMNN LongAnswers compare_inference load"),
    "bayesdml.diagnostics": (
        "check_coverage compare_inference plot_annotators plot_comparison plot_coverage plot_distances "
        "plot_learning_curve plot_metric"
    ),
    "bayesdml.evaluation": (
        "clustering_accuracy clustering_nmi flip_labels knn_accuracy map_at_r pair_average_precision "
        "recall_at_k retrieval_map"
    ),
    "bayesdml.inference": (
        "Backend CAVI DenseGaussian Draws Gibbs Importance Laplace MAP NUTS Paper Posterior Problem "
        "Report SVI"
    ),
    "bayesdml.models": (
        "Gaussian Hinge Horseshoe Logistic LowRank Triplets annotator_model blmnn_augmented "
        "blmnn_integrated ddml_model omega omega_bound omega_log_det pack unpack"
    ),
    "bayesdml.theory": (
        "generalization_bound influence_bound label_noisy_triplets lmnn_generalization_bound "
        "sample_complexity step_influence_bound"
    ),
}


def page_name(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Examples may write files and draw."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=page_name)
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # ArviZ's, which the page explains
@pytest.mark.slow
def test_examples_run(page, scratch, capsys):
    namespace = {"__name__": "__main__"}
    for example in EXAMPLE.findall(page.read_text()):
        exec(compile(example, page_name(page), "exec"), namespace)
    assert not re.search(r"\bnan\b", capsys.readouterr().out)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_is_current():
    assert API.PAGE.read_text("utf-8") == API.reference(), "Run `python docs/make_reference.py`."


@pytest.mark.parametrize("module_name", RELEASED)
def test_released_names_are_still_public(module_name):
    assert set(RELEASED[module_name].split()) <= set(API.exported(module_name))


def test_the_reference_has_every_public_name_and_what_queries_return():
    headings = re.findall(r"^### (\w+)$", API.PAGE.read_text("utf-8"), re.MULTILINE)
    assert {*EXPORTED, "DistanceDistribution", "Verdict"} <= set(headings)


def docstrings(name):
    value = DOCUMENTED[name]
    members = {f"{name}.{member}": inspect.getdoc(getattr(value, member)) for member in API.members(value)}
    return {name: value.__doc__ and inspect.getdoc(value)} | members


def test_public_names_and_their_methods_have_docstrings():
    assert not [title for name in DOCUMENTED for title, text in docstrings(name).items() if not text]


def test_functions_estimators_and_options_have_an_example():
    lacking = {
        name
        for name, value in EXPORTED.items()
        if (not inspect.isclass(value) or hasattr(value, "get_params"))
        and not re.search(r"^Examples\n-+\n.*>>> ", inspect.getdoc(value), re.MULTILINE | re.DOTALL)
    }
    assert not lacking


# Keyed by the text, so that the example of an inherited method runs once.
WITH_EXAMPLES = {
    text: title for name in DOCUMENTED for title, text in docstrings(name).items() if ">>>" in (text or "")
}


@pytest.mark.parametrize("text", WITH_EXAMPLES, ids=WITH_EXAMPLES.get)
@pytest.mark.slow
def test_docstring_examples_run(text, scratch):
    # An example may take the name that it describes for granted. It imports all else, as a reader must.
    name = WITH_EXAMPLES[text].partition(".")[0]
    example = doctest.DocTestParser().get_doctest(text, {name: DOCUMENTED[name]}, name, None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    assert not runner.run(example, out=report.append).failed, "".join(report)
