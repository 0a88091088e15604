"""Tables as LaTeX, for the booktabs package."""

from collections.abc import Sequence

from speechrepro.report.blocks import Cell, Table

ESCAPES = {character: "\\" + character for character in "&%$#_{}"}
ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}


def escape(text: str) -> str:
    return text.translate(str.maketrans(ESCAPES))


def _cell(cell: Cell | str) -> str:
    if not isinstance(cell, Cell):
        return escape(cell)
    return escape(cell.text) + (rf" {{\scriptsize ({escape(cell.aside)})}}" if cell.aside else "")


def _row(cells: Sequence[Cell | str]) -> str:
    return " & ".join(map(_cell, cells)) + r" \\"


def to_latex(table: Table, synthetic: bool) -> str:
    columns = "".join("l" if place < table.labels else "r" for place in range(len(table.header)))
    caption = f"{table.title}. {table.caption}{' The data is synthetic.' if synthetic else ''}"
    opening = [r"\begin{table}", r"\centering", rf"\caption{{{escape(caption)}}}", rf"\begin{{tabular}}{{{columns}}}"]
    body = [r"\toprule", _row(table.header), r"\midrule", *map(_row, table.rows), r"\bottomrule"]
    return "\n".join([*opening, *body, r"\end{tabular}", "\\end{table}\n"])
