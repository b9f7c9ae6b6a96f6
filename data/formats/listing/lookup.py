"""Finds the images that a parser named, and makes the source."""

import os
import re
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...errors import DataError, Problem
from ...images.stores import FileImages
from ...io.files import Finder
from ...labels import tidy_label, whole_number
from ...source import Source
from ..options import ReadOptions
from ..parsed import Listing
from .column_words import word
from .groups import group_targets
from .tails import Hit, with_tails

_PROBES = 24
_URL = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)


def candidate_roots(folders: Sequence[Path], options: ReadOptions) -> list[str]:
    """The customary folders. A user's root replaces them, and may be the folder above the images' own."""
    if options.root is not None:
        root = Path(os.path.abspath(os.path.expanduser(options.root)))
        if not root.is_dir():
            raise DataError(f"{options.root}: no such folder; check --data_root and --val_root")
        folders = [root, *(root.joinpath(*folder.parts[1:][-depth:]) for folder in folders for depth in (2, 1))]
    return list(
        dict.fromkeys(os.path.abspath(folder) for at, folder in enumerate(folders) if not at or os.path.isdir(folder))
    )


def choose_root(finder: Finder, names: Sequence[str], folders: Sequence[Path], options: ReadOptions) -> str:
    """The first candidate that holds most of a sample of the names, else the one that holds the most."""
    roots = candidate_roots(folders, options)
    sample = names[:: max(1, len(names) // _PROBES)]
    found = {}
    for root in roots:
        found[root] = sum(finder.find(root, name)[1] >= 0 for name in sample)
        if found[root] > len(sample) / 2:
            break
    return max(found, key=found.__getitem__)


def find_all(
    finder: Finder, names: Sequence[str], folders: Sequence[Path], options: ReadOptions
) -> tuple[str, list[Hit], list[str]]:
    """The root, each name's file, and notes."""
    root = choose_root(finder, names, folders, options)
    return root, *find_moved(finder, [finder.find(root, name) for name in names], names, folders, options)


def find_moved(
    finder: Finder, hits: list[Hit], names: Sequence[str], folders: Sequence[Path], options: ReadOptions
) -> tuple[list[Hit], list[str]]:
    """`hits` again, with the files that are found by the ends of their paths, and notes."""
    if all(size >= 0 for _, size in hits):
        return hits, []
    if options.root is None:
        refuse_urls(names, folders[0])
    found = with_tails(hits, names, candidate_roots(folders, options), finder, options.split)
    moved = [at for at, hit in enumerate(found) if hit is not hits[at]]
    if sum(size < 0 for _, size in found) > len(found) / 2:
        refuse_urls(names, folders[0])
    note = "{:,} images were found by the end of their path: {} is {}"
    return found, [note.format(len(moved), names[at], found[at][0]) for at in moved[:1]]


def refuse_urls(names: Sequence[str], where: object) -> None:
    urls = [name for name in names if is_url(name)]
    if len(urls) > len(names) / 2:
        raise DataError(
            f"{where}: the images are named by URLs, such as {urls[0][:100]}, and only local files are read. Download "
            "them under the same file names, and give their folder as --data_root"
        )


def is_url(name: str) -> bool:
    return _URL.match(name) is not None


def missing_file(where: str, path: str) -> Problem:
    return Problem(where, f"{path} is a URL, not a local file" if is_url(path) else f"no such file: {path}")


def root_advice(found: int, missing: int) -> list[str]:
    if missing <= found:
        return []
    return [f"{missing:,} of {found + missing:,} images were not found; --data_root and --val_root say where they are"]


def number_labels(labels: Sequence[str], *, as_written: bool = False) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct labels, and each label's place among them. Whole numbers get one spelling unless `as_written`."""
    spelled = {label: tidy_label(label) for label in dict.fromkeys(labels)}
    numbers = {label: whole_number(text) for label, text in spelled.items()}
    if not as_written and None not in numbers.values():
        spelled = {label: str(number) for label, number in numbers.items()}
    positions = {text: position for position, text in enumerate(dict.fromkeys(spelled.values()))}
    position_of = {label: positions[text] for label, text in spelled.items()}
    return tuple(positions), np.fromiter(map(position_of.__getitem__, labels), np.int32, len(labels))


def source_of_listings(format_name: str, listings: Sequence[Listing], options: ReadOptions) -> Source:
    return source_and_entries(format_name, listings, options)[0]


def source_and_entries(
    format_name: str, listings: Sequence[Listing], options: ReadOptions
) -> tuple[Source, Sequence[int]]:
    """The source, and each example's place among the names of all listings. Missing files have no example."""
    if len({bool(listing.labels) for listing in listings if listing.names}) > 1:
        unlabelled = next(listing for listing in listings if listing.names and not listing.labels)
        raise DataError(f"{unlabelled.origin} has no labels, while the files beside it do; narrow the pattern")
    finder = Finder()
    id_of: dict[str, int] = {}  # A file listed twice is one image, so a split keeps its examples together.
    byte_sizes, image_ids, entries, earlier = array("q"), array("q"), array("q"), 0
    labels: list[str] = []
    titles = {word(title): title for listing in reversed(listings) for title in listing.groups}
    groups: dict[str, list[str]] = {title: [] for title in titles.values()}
    notes = [note for listing in listings for note in listing.notes]
    problems = [problem for listing in listings for problem in listing.problems]
    for listing in listings:
        root, hits, moves = find_all(finder, listing.names, listing.folders, options)
        if listing.names and not os.path.isabs(listing.names[0]) and not moves:
            notes.append(f"paths in {listing.origin.name} start from {root}")
        notes += moves
        by_line = {titles[word(title)]: cells for title, cells in listing.groups.items()}
        for position, (path, size) in enumerate(hits):
            if size < 0 and not options.pictures_only:
                name = listing.names[position]
                problems.append(missing_file(listing.where(listing.lines[position]), name if is_url(name) else path))
                continue
            image_ids.append(id_of.setdefault(path, len(id_of)))
            entries.append(earlier + position)
            if len(id_of) > len(byte_sizes):
                byte_sizes.append(size)
            if listing.labels:
                labels.append(listing.labels[position])
            for title, cells in groups.items():
                cells.append(by_line[title][listing.lines[position]] if title in by_line else "")
        earlier += len(hits)

    notes += root_advice(len(image_ids), earlier - len(image_ids))
    if repeats := len(image_ids) - len(id_of):
        notes.append(f"{repeats:,} entries name an image that is already listed")
    label_names, label_ids = number_labels(labels, as_written=format_name == "folders")
    source = Source(
        format=format_name,
        images=FileImages(list(id_of), np.array(byte_sizes, np.int64)),
        image_ids=np.array(image_ids, np.int64),
        label_names=label_names,
        labels=label_ids if any(listing.labels for listing in listings) else None,
        notes=tuple(dict.fromkeys(notes)),
        problems=tuple(problems),
        label_title=listings[0].label_title,
        targets=group_targets(groups),
    )
    return listings[0].val_part.given_to(source), entries
