"""The manual's examples run, its links resolve, and its reference lists exactly the public names."""

import importlib
import inspect
import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("models/**/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)

# Released names are kept for good: add to this with care, and never remove from it.
PUBLIC = {
    "bayesdml": "BLMNN BLMNNClassifier DDML LMNN compare_inference load",
    "bayesdml.diagnostics": (
        "check_coverage compare_inference plot_comparison plot_coverage plot_distances "
        "plot_learning_curve plot_metric"
    ),
    "bayesdml.evaluation": (
        "clustering_accuracy clustering_nmi flip_labels knn_accuracy pair_average_precision retrieval_map"
    ),
    "bayesdml.inference": (
        "Backend CAVI DenseGaussian Draws Gibbs Importance Laplace MAP NUTS Paper Posterior Problem "
        "Report SVI"
    ),
    "bayesdml.models": (
        "Triplets blmnn_augmented blmnn_integrated ddml_model omega omega_bound omega_log_det pack unpack"
    ),
    "bayesdml.theory": (
        "generalization_bound influence_bound label_noisy_triplets lmnn_generalization_bound "
        "sample_complexity step_influence_bound"
    ),
}


def page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=page_name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    namespace = {"__name__": "__main__"}
    for example in EXAMPLE.findall(page.read_text()):
        exec(compile(example, page_name(page), "exec"), namespace)
    plt.close("all")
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


@pytest.mark.parametrize("module_name", PUBLIC)
def test_public_names_are_pinned_and_documented(module_name):
    module, reference = importlib.import_module(module_name), (ROOT / "docs" / "api.md").read_text()
    assert sorted(module.__all__) == sorted(PUBLIC[module_name].split())
    for name in module.__all__:
        value = getattr(module, name)
        assert value.__doc__ and f"`{name}" in reference, name
        for member_name, member in (
            inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else ()
        ):
            if not member_name.startswith("_") and member.__module__.startswith("bayesdml"):
                assert inspect.getdoc(member), f"{name}.{member_name}"
