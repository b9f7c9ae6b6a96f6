"""The section on what the best checkpoint gets wrong. It draws whatever the task kept."""

import base64
from collections.abc import Sequence

from .axes import linear_axis
from .charts import Line, Plot, histogram, line_style
from .confusion import list_cards, matrix_card, scores_card
from .findings import Mistake, Spread
from .formatting import counted, shortened
from .markup import Html, card, grid, note, section, tag
from .paths import shown_path
from .run_history import RunHistory

SMALL_IMAGE = SMALL_PICTURE = 200  # Pixels. The second name is the first release's.
SMALL_MATRIX = 6  # Classes. It is read at a glance, without lists beside it.


def classes_section(history: RunHistory) -> Html:
    if not history.evidence or history.evidence.confusion is None:
        return Html()
    return section("Classes", scores_card(history.evidence.confusion, history.stored.class_names))


def mistakes_section(history: RunHistory) -> Html:
    evidence, names = history.evidence, history.stored.class_names
    if not evidence:
        return Html()
    charts, overview = [_precision_recall_card([history]), _spread_card(evidence.spread)], Html()
    if evidence.confusion is not None:
        matrix = matrix_card(evidence.confusion, names)
        if len(names) <= SMALL_MATRIX:
            charts.insert(0, matrix)
        elif matrix:
            aside = grid(charts, list_cards(evidence.confusion, names), class_="stack")
            charts, overview = [], grid(matrix, aside, class_="with-aside")
    worst = evidence.worst or []
    layout = "gallery large" if worst and worst[0].longer_side > SMALL_IMAGE else "gallery"
    scope = f"{counted(evidence.examples, 'validation example')} at step {evidence.step:,}."
    said = f"None, among {scope}" if evidence.worst == [] else f"Among {scope}"
    said += " The images are the worst, in order." * bool(worst)
    return section("Mistakes", note(said), overview, grid(charts, map(_image, worst), class_=layout))


def compared_mistakes_section(histories: Sequence[RunHistory]) -> Html:
    spreads = (_spread_card(history.evidence.spread, history.name) for history in histories if history.evidence)
    return section("Mistakes", grid(_precision_recall_card(histories), spreads))


def _precision_recall_card(histories: Sequence[RunHistory]) -> Html:
    lines = [
        Line(history.name, history.evidence.precision_recall, line_style(index))
        for index, history in enumerate(histories)
        if history.evidence and history.evidence.precision_recall is not None
    ]
    if not lines:
        return Html()
    title, unit = "precision by recall", linear_axis(0, 1)
    remark = "" if any(len(line.series.x) for line in lines) else "nothing was found"
    return card(title, Plot(title, unit, unit, "recall").lines(lines), remark=remark)


def _spread_card(spread: Spread | None, run_name: str = "") -> Html:
    if not spread:
        return Html()
    title = shortened(spread.title, 50)
    return card("spread of the examples", histogram(title, spread.edges, spread.counts), remark=run_name)


def _image(mistake: Mistake) -> Html:
    caption, where = shortened(mistake.caption, 160), shown_path(mistake.where, kept=2)
    file = "/".join(where.split("/")[-2:])
    image = tag("img", src="data:image/jpeg;base64," + base64.b64encode(mistake.jpeg).decode(), alt=caption)
    place = tag("small", shortened(file, 60), title=shortened(where, 1000))
    return tag("figure", image, tag("figcaption", caption, place), class_="card image")
