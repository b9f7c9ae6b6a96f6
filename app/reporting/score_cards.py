"""A task's own table of scores, and plots of what it predicted against the truth."""

import numpy as np

from .axes import linear_axis
from .charts import Plot
from .findings import Scatter, ScoreTable
from .formatting import counted, number, shortened, title_of
from .markup import Html, card, grid, section, table, tag
from .run_history import RunHistory

MOST_ROWS = 100  # Enough for all 80 classes of COCO.


def scores_section(history: RunHistory) -> Html:
    if not (evidence := history.evidence):
        return Html()
    plots = (_scatter_card(plot, evidence.examples) for plot in evidence.scatter or ())
    return section("Scores", grid(_table_card(evidence.scores), grid(plots), class_="stack"))


def _table_card(scores: ScoreTable | None) -> Html:
    if not scores:
        return Html()
    rows = [
        (tag("span", shortened(name, 40), title=shortened(name, 300)), *map(_cell, cells))
        for name, cells in scores.rows[:MOST_ROWS]
    ]
    more = f"{MOST_ROWS} of {len(scores.rows):,}" * (len(scores.rows) > MOST_ROWS)
    remark = "; ".join(filter(None, (more, shortened(scores.remark, 200))))
    content = table((scores.of, *map(title_of, scores.keys)), rows, "numbers")
    return card(f"scores by {scores.of}", content, remark=remark, class_="by-class")


def _cell(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else number(value)


def _scatter_card(plot: Scatter, examples: int) -> Html:
    both, title = np.concatenate([plot.true, plot.predicted]), shortened(plot.title, 40)
    axis = linear_axis(float(both.min()), float(both.max()), widen=True)
    chart = Plot(f"{title}: predicted against true", axis, axis, "true").points(plot.true, plot.predicted)
    some = f"; {len(plot.true):,} of {counted(examples, 'example')}" * (len(plot.true) < examples)
    return card(title, chart, remark=f"predicted against true{some}")
