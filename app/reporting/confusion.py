"""The confusion matrix, and the lists that say the same when there are too many classes to draw."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..class_scores import class_scores
from .formatting import shortened
from .markup import Html, card, cut, svg, table, tag

MOST_IN_FULL, MOST_CONFUSED, LISTED = 50, 20, 8
SIDE, LARGEST_CELL, SMALLEST_NUMBERED_CELL = 600, 72, 24
LABEL_LENGTH, LENGTH = 22, 30  # Of a class's name in the matrix, and in a list.
MISSED, FALSE_ALARM = "(missed)", "(false alarm)"
LETTER_WIDTH = 0.62  # As a share of the font's size.


def matrix_card(cells: np.ndarray, names: Sequence[str]) -> Html:
    """Draws the confusion matrix. Each row of `cells` is a true class, a predicted class and a count."""
    shown, remark = _shown(cells, len(names))
    if not shown:
        return Html()
    return card("confusion", _matrix(cells, names, names, shown), remark=remark, class_="matrix")


def box_cards(cells: np.ndarray, names: Sequence[str], threshold: float) -> tuple[Html, Html]:
    """Returns a detector's matrix, whose last column has the misses and last row the false alarms, and its sums."""
    nothing = len(names)
    shown, remark = _shown(cells, nothing)
    matrix = _matrix(cells, [*names, FALSE_ALARM], [*names, MISSED], [*shown, nothing])
    remark = f"boxes that score {threshold:.2f} or more; {remark}"
    true, found, counts = cells.T
    kinds = ((true, true == found), (true, (true != found) & (found < nothing)), (true, found == nothing))
    sums = np.stack([np.bincount(of, counts * where, nothing + 1) for of, where in (*kinds, (found, true == nothing))])
    worst = np.argsort(-sums[1:, :nothing].sum(0), kind="stable")[:LISTED]
    rows = [(cut(names[at], LENGTH), *(f"{count:,.0f}" for count in sums[:, at])) for at in worst]
    content = table(("class", "right", "confused", "missed", "false"), rows, "numbers")
    return card("confusion", matrix, remark=remark, class_="matrix"), card("most mistakes", content)


def list_cards(cells: np.ndarray, names: Sequence[str]) -> Iterator[Html]:
    """Yields the lists of the commonest confusions and of the weakest classes."""
    if not len(errors := _errors(cells)):
        return
    pairs = [(cut(names[true], LENGTH), cut(names[taken], LENGTH), f"{n:,}") for true, taken, n in errors[:LISTED]]
    yield card("most often confused", table(("true", "taken for", "times"), pairs, "pairs"))
    totals, missed = _totals(cells, names), _totals(errors, names)
    weakest = np.argsort(-missed / np.maximum(totals, 1), kind="stable")[: min(LISTED, np.count_nonzero(missed))]
    right = totals - missed
    recall = right / np.maximum(totals, 1)
    rows = [(cut(names[i], LENGTH), f"{right[i]:,.0f} of {totals[i]:,.0f}", f"{recall[i]:.0%}") for i in weakest]
    yield card("weakest classes", table(("class", "right", "recall"), rows, "numbers"))


def scores_card(cells: np.ndarray, names: Sequence[str], scope: str = "") -> Html:
    """Lists each class's precision, recall and F1. Of many classes, it lists those with the lowest F1."""
    scores = class_scores(cells[:, 0], cells[:, 1], len(names), cells[:, 2])
    whole = len(names) <= MOST_IN_FULL
    shown = np.arange(len(names)) if whole else np.lexsort((scores.f1, ~scores.occurs))[:MOST_CONFUSED]
    rows = [
        (cut(names[at], LENGTH), *(f"{column[at]:.3f}" for column in scores[:3]), f"{scores.examples[at]:,}")
        for at in shown
    ]
    remarks = [scope, f"macro F1 {scores.macro_f1:.3f}"]
    remarks += [] if whole else [f"the {len(shown)} lowest of {len(names):,} classes"]
    content = table(("class", "precision", "recall", "F1", "examples"), rows, "numbers")
    return card("scores by class", content, remark="; ".join(filter(None, remarks)), class_="by-class")


def _shown(cells: np.ndarray, classes: int) -> tuple[list[int], str]:
    """Returns the classes that a matrix has room for, and its remark."""
    remark = "true by row, predicted by column"
    if classes <= MOST_IN_FULL:
        return list(range(classes)), remark
    # In the order of their worst confusion, which puts look-alikes side by side.
    shown = [at for at in dict.fromkeys(_errors(cells)[:, :2].ravel().tolist()) if at < classes][:MOST_CONFUSED]
    return shown, f"{remark}; the {len(shown)} most confused of {classes:,} classes"


def _errors(cells: np.ndarray) -> np.ndarray:
    """Returns the cells off the diagonal, the commonest first."""
    wrong = cells[cells[:, 0] != cells[:, 1]]
    return wrong[np.argsort(-wrong[:, 2], kind="stable")]


def _totals(cells: np.ndarray, names: Sequence[str]) -> np.ndarray:
    return np.bincount(cells[:, 0], cells[:, 2], len(names))


def _matrix(cells: np.ndarray, names: Sequence[str], columns: Sequence[str], shown: list[int]) -> Html:
    """Draws the `shown` classes, with `names` beside the rows and `columns` above."""
    size = min(LARGEST_CELL, SIDE // len(shown))
    font, side = min(12, size - 3), size * len(shown)
    labels, heads = ([shortened(own[at], LABEL_LENGTH) for at in shown] for own in (names, columns))
    label_width, head_width = (LETTER_WIDTH * font * max(map(len, own)) for own in (labels, heads))
    upright = head_width + 3 <= size
    left, top = label_width + 10, (font if upright else head_width) + 10
    places, totals = {at: place * size for place, at in enumerate(shown)}, _totals(cells, names)

    shapes = [tag("rect", width=side, height=side, class_="field")]
    for true, taken, count in cells[np.isin(cells[:, :2], shown).all(1)].tolist():
        x, y, share = places[taken], places[true], count / totals[true]
        hint = f"{shortened(names[true], 60)} taken for {shortened(columns[taken], 60)}: {count:,} ({share:.0%})"
        strength = 0.1 + 0.9 * math.sqrt(share)  # The root lets a rare mistake show beside a full diagonal.
        box = {"x": x, "y": y, "width": size - 1, "height": size - 1, "opacity": strength}
        shapes.append(tag("rect", tag("title", hint), **box, class_="right" if true == taken else "wrong"))
        if size >= SMALLEST_NUMBERED_CELL:
            fitting = min(font, (size - 4) / LETTER_WIDTH / len(str(count)))
            ink = "count inverse" if strength > 0.7 else "count"
            shapes.append(tag("text", str(count), x=x + size / 2, y=y + size / 2, font_size=fitting, class_=ink))
    for label, head, place in zip(labels, heads, places.values(), strict=True):
        middle = place + size / 2
        shapes.append(tag("text", label, x=-6, y=middle, class_="end"))
        if upright:
            shapes.append(tag("text", head, x=middle, y=-10))
        else:
            shapes.append(tag("text", head, x=6, y=middle, transform="rotate(-90)", class_="start"))
    drawing = tag("g", shapes, transform=f"translate({left:.0f} {top:.0f})", font_size=font)
    figure = svg("confusion matrix", left + side, top + side, drawing)
    return tag("div", figure, style=f"max-width:{1.15 * (left + side):.0f}px")
