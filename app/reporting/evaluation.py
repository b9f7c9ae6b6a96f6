"""The sections on the best evaluation: its scores in detail, and what it gets wrong. They draw what the task kept."""

import base64
from collections.abc import Sequence

from .charts import Line, Scale, histogram, line_chart, scatter_plot
from .confusion import box_cards, list_cards, matrix_card, scores_card
from .findings import Findings, Mistake, ScoreTable
from .formatting import counted, number, shortened, title_of
from .markup import Html, card, cut, grid, join, line_style, note, section, table, tag
from .paths import shown_path
from .run_history import RunHistory

MOST_ROWS = 100  # Enough for all 80 classes of COCO.
SMALL_IMAGE = 200  # Pixels.
SMALL_MATRIX = 6  # Classes. It is read at a glance, without lists beside it.


def evaluation_sections(runs: Sequence[RunHistory]) -> list[Html]:
    """Returns all the sections for one run. Several runs get only the charts, side by side."""
    charts = [_precision_recall_card(runs)]
    for run in runs:
        if run.findings and run.findings.spread:
            title, edges, counts = run.findings.spread
            chart = histogram(shortened(title, 50), edges, counts)
            charts.append(card("spread of the examples", chart, remark=run.name if len(runs) > 1 else ""))
    found, names = runs[0].findings, runs[0].stored.class_names
    if len(runs) > 1 or not found:
        return [section("Mistakes", grid(charts))]
    classes = section("Classes", "" if found.confusion is None else scores_card(found.confusion, names))
    return [classes, _scores_section(found), _mistakes_section(found, names, charts)]


def _scores_section(found: Findings) -> Html:
    plots = []
    for title, true, predicted in found.scatter or ():
        title = shortened(title, 40)
        some = f"; {len(true):,} of {counted(found.examples, 'example')}" if len(true) < found.examples else ""
        plots.append(card(title, scatter_plot(title, true, predicted), remark=f"predicted against true{some}"))
    return section("Scores", grid(_table_card(found.scores) if found.scores else "", grid(plots), class_="stack"))


def _table_card(scores: ScoreTable) -> Html:
    rows = [
        (cut(name, 40), *(f"{value:,}" if isinstance(value, int) else number(value) for value in values))
        for name, values in scores.rows[:MOST_ROWS]
    ]
    more = f"{MOST_ROWS} of {len(scores.rows):,}" if len(scores.rows) > MOST_ROWS else ""
    remark = "; ".join(filter(None, (more, shortened(scores.remark, 200))))
    content = table((scores.of, *map(title_of, scores.keys)), rows, "numbers")
    return card(f"scores by {scores.of}", content, remark=remark, class_="by-class")


def _mistakes_section(found: Findings, names: Sequence[str], charts: list[Html]) -> Html:
    overview, worst = Html(), found.worst or []
    if found.confusion is not None:
        matrix = matrix_card(found.confusion, names)
        if len(names) <= SMALL_MATRIX:
            charts = [matrix, *charts]
        elif matrix:
            aside = grid(charts, list_cards(found.confusion, names), class_="stack")
            charts, overview = [], grid(matrix, aside, class_="with-aside")
    layout = "gallery large" if worst and worst[0].longer_side > SMALL_IMAGE else "gallery"
    scope = f"{counted(found.examples, 'validation example')} at step {found.step:,}."
    said = f"None, among {scope}" if found.worst == [] else f"Among {scope}"
    said += " The images are the worst, in order." if worst else ""
    if worst and found.colours:
        said += " The truth is on the left, and the prediction on the right. Hatched pixels are not scored."
        layout, overview = "gallery masks", _legend(names, found.colours)
    if boxes := found.box_confusion:
        matrix, sums = box_cards(boxes.cells, names, boxes.threshold)
        charts, overview = [], grid(matrix, grid(sums, charts, class_="stack"), class_="with-aside")
        if worst:
            key = note("Thin boxes are right, thick ones are wrong, and dashed ones were missed.")
            layout, overview = "gallery boxes", join(overview, key, _legend(names, boxes.colours))
    return section("Mistakes", note(said), overview, grid(charts, map(_image, worst), class_=layout))


def _legend(names: Sequence[str], colours: Sequence[str]) -> Html:
    patches = (tag("i", class_="swatch patch", style=f"color:{colour}") for colour in colours[:MOST_ROWS])
    labels = (cut(name, 30) for name in names)
    return tag("ul", (tag("li", *pair) for pair in zip(patches, labels, strict=False)), class_="legend")


def _precision_recall_card(runs: Sequence[RunHistory]) -> Html:
    lines = [
        Line(run.name, run.findings.precision_recall, line_style(index))
        for index, run in enumerate(runs)
        if run.findings and run.findings.precision_recall is not None
    ]
    if not lines:
        return Html()
    title, remark = "precision by recall", "" if any(len(line.series.x) for line in lines) else "nothing was found"
    return card(title, line_chart(title, "recall", Scale(0, 1), Scale(0, 1), lines), remark=remark)


def _image(mistake: Mistake) -> Html:
    caption, where = shortened(mistake.caption, 160), shown_path(mistake.where, kept=2)
    file = "/".join(where.split("/")[-2:])
    image = tag("img", src="data:image/jpeg;base64," + base64.b64encode(mistake.jpeg).decode(), alt=caption)
    place = tag("small", shortened(file, 60), title=shortened(where, 1000))
    return tag("figure", image, tag("figcaption", caption, place), class_="card image")
