"""Tables that list the methods, and each one's hyperparameters."""

from tocsin.lab.external_estimators import installed_estimators
from tocsin.learning.methods import PRESETS, all_methods, hyperparameters, method_named
from tocsin.learning.recipe import Recipe
from tocsin.outputs.study_report import ReportTable


def methods_table() -> ReportTable:
    rows = []
    for name, method in sorted(all_methods().items(), key=lambda item: isinstance(item[1], Recipe)):
        recipe = method if isinstance(method, Recipe) else Recipe(method.summary, ())
        needs = ["labels"] * (not method.one_class) + ["torch"] * recipe.deep
        max_rows = f"{recipe.max_rows:,}" if recipe.max_rows else "all"
        rows.append([name, PRESETS.get(name, method.summary), ", ".join(needs), max_rows])
    rows += [
        [name, f"{it.value}, to compare.", "", "all"] for name, it in installed_estimators().items()
    ]
    note = (
        'Torch is the "deep" extra. A method learns from a random sample if it has a row limit. '
        "`tocsin lab methods NAME` lists a method's hyperparameters."
    )
    return ReportTable("Methods", ["Name", "What it is", "Needs", "Rows"], rows, note, words=3)


def hyperparameters_table(name: str) -> ReportTable:
    found = hyperparameters(method_named(name))
    rows = [[key, repr(it.value), it.allowed.words] for key, it in found.items()]
    note = 'Set them as in --method "svm(cost=10, max_rows=None)".'
    return ReportTable(
        f"Hyperparameters of {name}", ["Name", "Value", "Allowed"], rows, note, words=3
    )
