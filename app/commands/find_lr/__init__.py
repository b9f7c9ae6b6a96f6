"""`tapewright find_lr`."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ...config.commands import FindLrOptions
from ...errors import UsageError
from ...results import Result
from ...safety.outputs import Kind, start_of
from ..common import guard_of, settings_without_a_run

log = logging.getLogger(__name__)

SUGGESTION_RED = (214, 39, 40)  # Matplotlib's tab:red.


@dataclass(frozen=True)
class FindLrResult(Result):
    """The rate that `find_lr` suggests, the path of its plot, and the rate and training loss of each step."""

    learning_rate: float
    plot: str
    rates: list[float]
    losses: list[float]

    def describe(self) -> str:
        return f"Suggested: --learning_rate={self.learning_rate:g}\nPlot: {self.plot}"


def run(options: FindLrOptions) -> FindLrResult:
    if options.min_lr >= options.max_lr:
        raise UsageError(f"--min_lr={options.min_lr:g} must be below --max_lr={options.max_lr:g}.")
    file = Path(options.output or "find_lr.png").absolute()
    file = file / "find_lr.png" if file.is_dir() or not file.suffix else file
    if file.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"--output={options.output} must be a folder, or end in .png, .svg or .pdf.")
    config = settings_without_a_run(options)
    guard = guard_of(config)
    guard.cache()
    output = guard.output_file("output", file, Kind("plot", _is_plot))

    from . import range_test

    rates, losses = range_test.sweep(config, options.min_lr, options.max_lr, options.sweep_steps)
    smooth = range_test.smoothed(losses, options.sweep_steps)
    if smooth.argmin() == len(smooth) - 1:
        log.warning("The loss was still falling at the last rate, so a higher one may do better. Raise --max_lr.")
    elif smooth.min() > smooth[0] - 0.05 * abs(smooth[0]):
        log.warning("The loss hardly fell at any rate, so the suggestion is weak. Raise --sweep_steps.")
    suggested = range_test.suggest(rates, smooth)
    with output.drafting() as draft:
        range_test.plot(draft, file.suffix[1:], rates, losses, smooth, suggested)
    return FindLrResult(suggested, str(file), rates, losses)


def _is_plot(file: Path) -> bool:
    """Returns whether the file is our plot: an SVG by its legend, a PNG by its maker, size and suggestion's colour."""
    from PIL import Image

    if start_of(file).startswith(b"<?xml"):
        return all(text in start_of(file, 2**20) for text in (b"<!-- each step -->", b"<!-- suggested: "))
    with Image.open(file, formats=["PNG"]) as image:
        ours = image.size == (840, 480) and "Matplotlib" in image.info["Software"]
        return ours and SUGGESTION_RED in (colour for _, colour in image.convert("RGB").getcolors(840 * 480) or ())
