"""The sections on what the best checkpoint gets wrong. They draw whatever the task kept."""

import base64
import re
from collections.abc import Sequence

from .axes import linear_axis
from .charts import Line, Plot, histogram, line_style
from .confusion import list_cards, matrix_card
from .evidence import Mistake, Spread
from .markup import Html, card, grid, join, note, section, tag
from .story import Story
from .wording import counted, shortened

SMALL_PICTURE = 200


def mistakes_sections(story: Story) -> Html:
    evidence, names = story.evidence, story.stored.class_names
    if not evidence:
        return Html()
    matrix, others = Html(), [_precision_recall_card([story]), _spread_card(evidence.spread)]
    if evidence.confusion is not None:
        matrix = matrix_card(evidence.confusion, names)
        others += list_cards(evidence.confusion, names)
    charts = grid(matrix, grid(others, class_="stack"), class_="halves") if matrix else grid(others, class_="halves")
    scope = f"{counted(evidence.examples, 'validation example')} at step {evidence.step:,}"
    if evidence.worst:
        layout = "pictures large" if evidence.worst[0].longer_side > SMALL_PICTURE else "pictures"
        pictures = join(note(f"The worst of {scope}."), grid(map(_picture, evidence.worst), class_=layout))
    else:
        pictures = Html() if evidence.worst is None else note(f"None, among {scope}.")
    return join(section("Worst mistakes", pictures), section("Errors", charts and join(note(f"On {scope}."), charts)))


def compared_mistakes_section(stories: Sequence[Story]) -> Html:
    spreads = (_spread_card(story.evidence.spread, story.name) for story in stories if story.evidence)
    return section("Errors", grid(_precision_recall_card(stories), spreads))


def _precision_recall_card(stories: Sequence[Story]) -> Html:
    lines = [
        Line(story.name, story.evidence.precision_recall, line_style(index))
        for index, story in enumerate(stories)
        if story.evidence and story.evidence.precision_recall is not None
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
    return card(f"examples by {_uncapitalised(title)}", histogram(title, spread.edges, spread.counts), remark=run_name)


def _uncapitalised(title: str) -> str:
    first_word = title.partition(" ")[0]
    return title[:1].lower() + title[1:] if first_word.istitle() else title


def _picture(mistake: Mistake) -> Html:
    caption, file = shortened(mistake.caption, 160), "/".join(re.split(r"[/\\]", mistake.where)[-2:])
    image = tag("img", src="data:image/jpeg;base64," + base64.b64encode(mistake.jpeg).decode(), alt=caption)
    place = tag("small", shortened(file, 60), title=shortened(mistake.where, 1000))
    return tag("figure", image, tag("figcaption", caption, place), class_="card")
