"""The list of methods."""

from tocsin.learning.methods import all_methods
from tocsin.learning.recipe import Recipe
from tocsin.outputs.sheets import Table


def methods_table() -> Table:
    rows = []
    for name, method in sorted(all_methods().items(), key=lambda item: isinstance(item[1], Recipe)):
        recipe = method if isinstance(method, Recipe) else Recipe(method.summary, ())
        needs = ["labels"] * (not method.one_class) + ["torch"] * recipe.deep
        max_rows = f"{recipe.max_rows:,}" if recipe.max_rows else "all"
        rows.append([name, method.summary, ", ".join(needs), max_rows])
    note = 'Torch is the "deep" extra. A method learns from a random sample if it has a row limit.'
    return Table("Methods", ["Name", "What it is", "Needs", "Rows"], rows, note, words=3)
