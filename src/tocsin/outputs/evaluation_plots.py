"""Plots of evaluations. Each function takes the runs by method, and leaves out what they lack."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from textwrap import fill
from typing import Any

from tocsin.learning.metrics import Evaluation
from tocsin.outputs.study_report import ReportPlot
from tocsin.outputs.text import printable

_MAX_BARS = 15
_LEGEND_POINTS = 420  # Divided by the size of the font, the letters that fit on a line.


def curve_plots(runs: Mapping[str, Evaluation]) -> Iterator[ReportPlot]:
    def roc(axes: Any) -> None:
        for run in runs.values():
            (line,) = axes.plot([0, *run["curves"]["fpr"]], [0, *run["curves"]["recall"]])
            axes.scatter(run["fpr"], run["recall"], 18, color=line.get_color(), zorder=3)
        axes.set_xscale("symlog", linthresh=1e-4, linscale=0.4)
        axes.set(xlabel="False-positive rate", ylabel="Recall", xlim=(0, 1))
        _legend(axes, list(runs))

    def precision(axes: Any) -> None:
        for run in runs.values():
            axes.plot(run["curves"]["recall"], run["curves"]["precision"])
        axes.set(xlabel="Recall", ylabel="Precision")
        _legend(axes, list(runs))

    if all(run["curves"] for run in runs.values()):
        yield ReportPlot("ROC", roc, "A dot marks the calibrated threshold.")
        yield ReportPlot("Precision and recall", precision)


def loss_plots(runs: Mapping[str, Evaluation]) -> Iterator[ReportPlot]:
    def draw(losses: Mapping[str, Sequence[float]], axes: Any) -> None:
        for values in losses.values():
            axes.plot(range(1, len(values) + 1), values, marker=".")
        axes.set(xlabel="Epoch", ylabel="Loss")
        axes.xaxis.get_major_locator().set_params(integer=True)
        _legend(axes, list(losses))

    for method, run in runs.items():
        if run["losses"]:
            yield ReportPlot(f"Loss of {method}", partial(draw, run["losses"]))


def importance_plots(importances: Mapping[str, Mapping[str, float]]) -> Iterator[ReportPlot]:
    """Each method's features come in order, the most important first."""

    def draw(importance: Mapping[str, float], axes: Any) -> None:
        from tocsin.outputs.charts import label

        names = list(importance)[:_MAX_BARS]
        axes.barh(range(len(names)), [importance[name] for name in names])
        axes.set_yticks(range(len(names)), list(map(label, names)))
        axes.invert_yaxis()
        axes.set(xlabel="Fall in balanced accuracy when shuffled")

    for method, importance in importances.items():
        yield ReportPlot(f"Feature importance for {method}", partial(draw, importance))


def learning_plot(runs: Mapping[str, Sequence[Evaluation]]) -> ReportPlot:
    def draw(axes: Any) -> None:
        for sizes in runs.values():
            rows = [run["training_rows"] for run in sizes]
            axes.plot(rows, [run["mcc"] for run in sizes], marker=".")
        axes.set(xscale="log", xlabel="Training rows", ylabel="MCC")
        axes.set_xticks(rows, [f"{count:,}" for count in rows])
        axes.minorticks_off()
        _legend(axes, list(runs))

    return ReportPlot("Learning curves", draw)


def _legend(axes: Any, names: Sequence[str]) -> None:
    """Below the plot, where it hides no line."""
    size = 7 if len(names) <= 12 else 4  # In points.
    width = _LEGEND_POINTS // size
    labels = [fill(printable(name), width) for name in names]
    across = max(width // (max(map(len, labels)) + 6), 1)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2)}
    axes.legend(axes.lines, labels, ncols=across, fontsize=size, **place)
