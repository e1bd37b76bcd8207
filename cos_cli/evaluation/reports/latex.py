"""The LaTeX renderer."""

import re
import unicodedata
from itertools import batched

from cos_cli.evaluation.reports.summary import SummaryCell, SummaryRow, SummaryTable, build_summary_tables
from cos_cli.evaluation.reports.tables import (
    NOT_SIGNIFICANT_DESCRIPTION,
    ScoreCell,
    ScoreTable,
    build_tables,
)
from cos_cli.evaluation.results import Evaluation
from cos_cli.text import escape_control_characters

_LATEX_SYMBOLS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{
        character: f"{{{character}}}" for character in "[]*"
    },  # A leading [ or * is parsed as an option of \\.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"{}\textasciigrave{}",
}
# The non-ASCII letters that pdfLaTeX can typeset without a package.
_LATEX_LETTERS = re.compile("[À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ-ăĆ-ďĒ-ėĚ-ĥĨ-ĭİıĹ-ľŁ-ňŌ-ťŨ-űŴ-ž]")
_RANK_COMMANDS = ("textbf", "underline", "textit")
_METRIC_SYMBOLS = {
    "s_measure": r"$S_\alpha$",
    "weighted_f": r"$F_\beta^w$",
    "e_adaptive": r"$E_\phi^\mathrm{adp}$",
    "e_mean": r"$E_\phi^\mathrm{mean}$",
    "e_max": r"$E_\phi^\mathrm{max}$",
    "f_adaptive": r"$F_\beta^\mathrm{adp}$",
    "f_mean": r"$F_\beta^\mathrm{mean}$",
    "f_max": r"$F_\beta^\mathrm{max}$",
}
_MAX_FLOAT_ROWS = 36
_MAX_SCORE_COLUMNS = 16
_LATEX_PREAMBLE = r"""% \input this file into a paper, or compile it as it is to see the tables.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\cosfinish{}
\else
  \documentclass{article}\usepackage[margin=15mm]{geometry}\usepackage{booktabs,graphicx}
  \def\cosfinish{\end{document}}\begin{document}
\fi
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
\ifdefined\cmidrule\def\cosrules#1#2{#1}\else\def\cosrules#1#2{#2}\fi
\def\cosfit#1{\sbox0{#1}\ifdim\wd0>\linewidth\ifdefined\resizebox
  \sbox0{\resizebox{\linewidth}{!}{#1}}\fi\fi\usebox0}
"""


def render_latex(evaluation: Evaluation) -> str:
    """Return the main table, the breakdowns and, unless the main table was requested, a table per dataset.

    The output requires no package. It uses booktabs and graphicx if they are loaded.
    """
    tables = list(map(_render_summary_table, build_summary_tables(evaluation)))
    if not evaluation.is_main_table_requested:
        tables += map(_render_latex_table, build_tables(evaluation))
    notes = [f"% {escape_control_characters(note)}" for note in evaluation.notes]
    return "\n".join([_LATEX_PREAMBLE, *notes, *tables, "\\cosfinish\n"])


def _render_summary_table(table: SummaryTable) -> str:
    """Return `table` as floats of at most `_MAX_FLOAT_ROWS` rows, because a float cannot span pages."""
    pages: list[list[list[SummaryRow]]] = [[]]
    for section in table.sections:
        for rows in batched(section, _MAX_FLOAT_ROWS, strict=False):
            if sum(map(len, pages[-1])) + len(rows) > _MAX_FLOAT_ROWS:
                pages.append([])
            pages[-1].append(list(rows))
    lines = []
    for index, sections in enumerate(pages):
        caption = (
            f"{table.title}, continued."
            if index
            else f"{table.title}. {table.format_caption(include_footnotes=False)}"
        )
        caption = _escape_latex(caption).replace(
            r"(paired test, p \textgreater{}=", r"(paired test, $p \geq$"
        )
        label = re.sub("[^a-z0-9]+", "-", table.title.lower()).strip("-") + f"-{index + 1}" * bool(index)
        lines += [
            r"\begin{table*}[tp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{caption}}}\label{{tab:{label}}}\smallskip",
        ]
        group_count = max(_MAX_SCORE_COLUMNS // len(table.metrics), 1)
        for group_indices in batched(range(len(table.column_groups)), group_count, strict=False):
            lines += _render_tabular(table, sections, group_indices)
        if table.footnotes:
            lines.append(rf"\parbox{{\linewidth}}{{\scriptsize {_escape_latex(' '.join(table.footnotes))}}}")
        lines.append("\\end{table*}\n")
    return "\n".join(lines)


def _render_tabular(
    table: SummaryTable, sections: list[list[SummaryRow]], group_indices: tuple[int, ...]
) -> list[str]:
    """Return the lines of a tabular with the rows in `sections` and the column groups at `group_indices`."""
    label_count, metric_count = len(table.label_headings), len(table.metrics)
    columns = slice(group_indices[0] * metric_count, (group_indices[-1] + 1) * metric_count)
    alignment = "l" * label_count + r"@{\hspace{14pt}}".join(["c" * metric_count] * len(group_indices))
    lines = [rf"\cosfit{{\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    if any(table.column_groups):
        titles = [_escape_latex(table.column_groups[index]) for index in group_indices]
        lines.append(
            _format_row(
                *[""] * label_count, *(rf"\multicolumn{{{metric_count}}}{{c}}{{{title}}}" for title in titles)
            )
        )
        starts = range(label_count + 1, label_count + 1 + metric_count * len(titles), metric_count)
        rules = "".join(rf"\cmidrule(lr){{{start}-{start + metric_count - 1}}}" for start in starts)
        lines.append(rf"\cosrules{{{rules}}}{{\cline{{{starts.start}-{starts.stop - 1}}}}}")
    headings = [
        _METRIC_SYMBOLS.get(metric.key, metric.label)
        + (r"\,$\uparrow$" if metric.higher_is_better else r"\,$\downarrow$")
        for metric in table.metrics
    ]
    lines.append(_format_row(*map(_escape_latex, table.label_headings), *headings * len(group_indices)))
    for rows in sections:
        lines.append(r"\midrule")
        for index, row in enumerate(rows):
            # The rows of a breakdown's section have the same group name.
            labels = ["", *row.labels[1:]] if index and label_count > 1 else row.labels
            lines.append(
                _format_row(*map(_escape_latex, labels), *map(_render_summary_cell, row.cells[columns]))
            )
    return [*lines, r"\bottomrule", r"\end{tabular}}\par\smallskip"]


def _render_summary_cell(cell: SummaryCell) -> str:
    text = "--" if cell.value is None else cell.text
    if cell.rank:
        text = rf"\{_RANK_COMMANDS[cell.rank - 1]}{{{text}}}"
    if cell.mark:
        text += rf"\rlap{{\textsuperscript{{{_escape_latex(cell.mark)}}}}}"
    return text + (rf" {{\tiny({cell.interval_text.replace('-', '--')})}}" if cell.interval else "")


def _format_row(*texts: str) -> str:
    return " & ".join(texts) + r" \\"


def _render_latex_table(table: ScoreTable) -> str:
    caption = f"Scores on {_escape_latex(table.dataset)}."
    if table.is_comparison:
        description = NOT_SIGNIFICANT_DESCRIPTION.replace("p >=", r"$p \geq$")
        caption += rf" The best score is in bold; $\dagger$: {description}."
    variants, _, names = zip(*(metric.label.rpartition(" ") for metric in table.metrics), strict=True)
    arrows = [r"$\uparrow$" if metric.higher_is_better else r"$\downarrow$" for metric in table.metrics]

    return "\n".join(
        [
            r"\begin{table*}[tp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{3.5pt}",
            rf"\caption{{{' '.join([caption, *map(_escape_latex, table.notes)])}}}\smallskip",
            rf"\begin{{tabular}}{{lr{'c' * len(table.metrics)}}}",
            r"\toprule",
            _format_row("", "", *variants),
            _format_row(
                "Method", "$n$", *(rf"{name}\,{arrow}" for name, arrow in zip(names, arrows, strict=True))
            ),
            r"\midrule",
            *(
                _format_row(
                    _escape_latex(row.method),
                    str(row.result.image_count),
                    *map(_render_latex_cell, row.cells),
                )
                for row in table.rows
            ),
            r"\bottomrule",
            r"\end{tabular}",
            "\\end{table*}\n",
        ]
    )


def _render_latex_cell(cell: ScoreCell) -> str:
    return (
        rf"\textbf{{{cell.text}}}"
        if cell.is_best
        else cell.text + r"\rlap{$^\dagger$}" * cell.is_not_significant
    )


def _escape_latex(text: str) -> str:
    """Escape `text`. A character that pdfLaTeX has no glyph for is replaced by its code point."""
    escaped = "".join(
        _LATEX_SYMBOLS.get(character, character)
        if character.isascii() or character in _LATEX_SYMBOLS or _LATEX_LETTERS.match(character)
        else f"U+{ord(character):04X}"
        for character in unicodedata.normalize("NFC", text)
    )
    return re.sub(r"([-'])(?=\1)", r"\1{}", escaped)  # -- and '' are ligatures.
