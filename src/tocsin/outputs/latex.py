"""Tables as LaTeX, for the booktabs and graphicx packages."""

from collections.abc import Iterable, Iterator

from tocsin.outputs.study_report import ReportTable
from tocsin.outputs.text import printable

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # Options, after a line break.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def as_latex(tables: Iterable[ReportTable], comments: Iterable[str]) -> str:
    head = [f"% {printable(line)}" for line in (*comments, r"Needs \usepackage{booktabs,graphicx}")]
    return "\n\n".join(["\n".join(head), *("\n".join(_lines(table)) for table in tables)])


def _lines(table: ReportTable) -> Iterator[str]:
    header, *rows = (
        " & ".join(_cell(cell.text, at >= table.words) for at, cell in enumerate(row)) + r" \\"
        for row in table.cells()
    )
    columns = "l" * table.words + "c" * (len(table.header) - table.words)
    yield r"\begin{table}[tbp]"
    yield r"\centering"
    yield rf"\caption{{{printable(f'{table.heading}. {table.note}').translate(_ESCAPES)}}}"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{{columns}}}"
    yield from (r"\toprule", header, r"\midrule", *rows, r"\bottomrule")
    yield r"\end{tabular}}"
    yield r"\end{table}"


def _cell(text: str, is_figure: bool) -> str:
    """An escaped cell. A confidence interval goes below its value."""
    figure, gap, interval = text.partition(" [") if is_figure else (text, "", "")
    if not gap:
        return text.translate(_ESCAPES)
    above, below = figure.translate(_ESCAPES), f"[{interval}".translate(_ESCAPES)
    return (
        rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{above}\\[-0.6ex]\scriptsize {below}\end{{tabular}}"
    )
