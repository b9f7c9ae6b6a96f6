"""CPU time and memory to read a table with ten times the columns, or with one cell ten times as long.

Each ratio should be ten or less. A long cell should cost its own length, and not that times the rows.
"""

import argparse
import json
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image

from tapewright.data.formats.discovery import ReadOptions, read_source
from tapewright.data.pack import write_shards

Reading = Callable[[], object]
CELLS: dict[str, Callable[[int, int], object]] = {
    "tags": lambda row, column: (row * 7 + column) % 5 // 4,
    "values": lambda row, column: (row * 7 + column) % 50 / 4,
    "labels": lambda row, column: int(row == column),
}


def write_table(path: Path, titles: list[str], rows: list[list[object]]) -> str:
    lines = [["file", *titles], *([f"{at}.png", *row] for at, row in enumerate(rows))]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return str(path)


def wide_table(folder: Path, rows: int, wanted: str, how: str, columns: int) -> Reading:
    """`how` says whether the columns are found, are named by the user, or are known from training."""
    titles = [f"column_{column}" for column in range(columns)]
    cells = [[CELLS[wanted](row, column) for column in range(columns)] for row in range(rows)]
    given = {"named": {"label_column": ",".join(titles)}, "known": {"known_labels": tuple(titles), "split": "val"}}
    options = ReadOptions(wanted=wanted, **given.get(how, {}))
    return partial(read_source, write_table(folder / "wide.csv", titles, cells), options)


def long_group(folder: Path, rows: int, packed: bool, length: int) -> Reading:
    cells: list[list[object]] = [[row % 2, row // 4 if row != 5 else "x" * length] for row in range(rows)]
    path = write_table(folder / "long.csv", ["label", "patient"], cells)
    if packed:
        write_shards(read_source(path), path := str(folder / f"pack{length}"))
    return partial(read_source, path)


def cost_of(reading: Reading) -> dict[str, float]:
    """Memory is traced in the first reading, which also indexes a pack. The time is the least of three more."""
    tracemalloc.start()
    reading()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds = []
    for _ in range(3):
        start = time.process_time()
        reading()
        seconds.append(time.process_time() - start)
    return {"cpu_seconds": round(min(seconds), 3), "peak_megabytes": round(peak / 2**20, 1)}


def tenfold(make: Callable[[int], Reading], size: int) -> dict[str, object]:
    small, large = cost_of(make(size)), cost_of(make(10 * size))
    return {"small": small, "large": large, "ratios": {key: round(large[key] / small[key], 1) for key in small}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=500)
    parser.add_argument("--wide_rows", type=int, default=50)
    parser.add_argument("--cell", type=int, default=13_000, help="characters")
    parser.add_argument("--long_rows", type=int, default=10_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["TAPEWRIGHT_CACHE"] = str(folder / "cache")
        Image.new("RGB", (4, 4)).save(folder / "0.png")
        for row in range(1, max(arguments.wide_rows, arguments.long_rows)):
            os.link(folder / "0.png", folder / f"{row}.png")
        for wanted, how in (("tags", "found"), ("tags", "known"), ("values", "named"), ("labels", "found")):
            cost = tenfold(partial(wide_table, folder, arguments.wide_rows, wanted, how), arguments.columns)
            print(json.dumps({f"columns of {wanted}, {how}": cost}), flush=True)
        for packed in (False, True):
            cost = tenfold(partial(long_group, folder, arguments.long_rows, packed), arguments.cell)
            print(json.dumps({"a long group in a pack" if packed else "a long group": cost}), flush=True)


if __name__ == "__main__":
    main()
