"""Checks on a fit, comparisons of backends, and plots. ArviZ and matplotlib load on first use."""

from typing import TYPE_CHECKING

from bayesdml._lazy import lazy_names

__all__ = [
    "check_coverage",
    "compare_inference",
    "plot_annotators",
    "plot_answers",
    "plot_comparison",
    "plot_coverage",
    "plot_distances",
    "plot_items",
    "plot_learning_curve",
    "plot_metric",
    "plot_relevance",
]
_HOMES = dict.fromkeys(__all__, "diagnostics.plots") | {
    "check_coverage": "diagnostics.coverage",
    "compare_inference": "estimators.comparison",
    "plot_answers": "diagnostics.study_plots",
    "plot_items": "diagnostics.study_plots",
}
__getattr__, __dir__ = lazy_names(__name__, _HOMES)

if TYPE_CHECKING:
    from bayesdml.diagnostics.coverage import check_coverage
    from bayesdml.diagnostics.plots import (
        plot_annotators,
        plot_comparison,
        plot_coverage,
        plot_distances,
        plot_learning_curve,
        plot_metric,
        plot_relevance,
    )
    from bayesdml.diagnostics.study_plots import plot_answers, plot_items
