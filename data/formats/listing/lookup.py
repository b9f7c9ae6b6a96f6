"""Finds the images that a parser named, also by their paths on another machine, and makes the source."""

import filecmp
import os
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from boltons.iterutils import bucketize, unique

from ...errors import DataError
from ...images.stores import FileImages
from ...io.files import Finder, Walk, has_image_extension
from ...labels import tidy_label, whole_number
from ...source import Source
from ..checks.segmentation import is_mask_folder, stem_of
from ..column_words import word
from ..options import ReadOptions
from ..parsed import Findings, Listing
from ..splits import split_named, split_of_folder
from .groups import group_targets

_PROBES = 24
_URL = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_PROBED_NAMES = 8
_SEARCHED_FOLDERS, _SEARCHED_DEPTH = 2000, 3

Hit = tuple[str, int]  # A path and its size, which is -1 if there is no such file.


def source_of_listings(format_name: str, listings: Sequence[Listing], options: ReadOptions) -> Source:
    return source_and_entries(format_name, listings, options)[0]


def source_and_entries(
    format_name: str, listings: Sequence[Listing], options: ReadOptions
) -> tuple[Source, Sequence[int]]:
    """Returns the source, and each example's place among the names of all listings. Missing files have none."""
    if len({bool(listing.labels) for listing in listings if listing.names}) > 1:
        unlabelled = next(listing for listing in listings if listing.names and not listing.labels)
        raise DataError(f"{unlabelled.origin} has no labels, while the files beside it do; narrow the pattern")
    finder, found = Finder(), Findings.joined(listings)
    id_of: dict[str, int] = {}  # A file listed twice is one image, so a split keeps its examples together.
    byte_sizes, image_ids, entries, earlier = array("q"), array("q"), array("q"), 0
    labels: list[str] = []
    titles = {word(title): title for listing in reversed(listings) for title in listing.groups}
    groups: dict[str, list[str]] = {title: [] for title in titles.values()}
    for listing in listings:
        root, hits, moves = find_all(finder, listing.names, listing.folders, options)
        if listing.names and not os.path.isabs(listing.names[0]) and not moves:
            found.notes.append(f"paths in {listing.origin.name} start from {root}")
        found.notes += moves
        by_line = {titles[word(title)]: cells for title, cells in listing.groups.items()}
        for position, (path, size) in enumerate(hits):
            if size < 0 and not options.pictures_only:
                name = listing.names[position]
                found.reject(listing.where(listing.lines[position]), missing_file(name if is_url(name) else path))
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

    found.notes += root_advice(len(image_ids), earlier)
    if repeats := len(image_ids) - len(id_of):
        found.notes.append(f"{repeats:,} entries name an image that is already listed")
    label_names, label_ids = number_labels(labels, as_written=format_name == "folders")
    source = Source(
        format=format_name,
        images=FileImages(list(id_of), np.array(byte_sizes, np.int64)),
        image_ids=np.array(image_ids, np.int64),
        label_names=label_names,
        labels=label_ids if any(listing.labels for listing in listings) else None,
        label_title=listings[0].label_title,
        targets=group_targets(groups),
    )
    return found.added_to(source), entries


def number_labels(labels: Sequence[str], *, as_written: bool = False) -> tuple[tuple[str, ...], np.ndarray]:
    """Returns the distinct labels, and each one's number. Whole numbers get one spelling unless `as_written`."""
    spelled = {label: tidy_label(label) for label in dict.fromkeys(labels)}
    numbers = {label: whole_number(text) for label, text in spelled.items()}
    if not as_written and None not in numbers.values():
        spelled = {label: str(number) for label, number in numbers.items()}
    positions = {text: position for position, text in enumerate(dict.fromkeys(spelled.values()))}
    position_of = {label: positions[text] for label, text in spelled.items()}
    return tuple(positions), np.fromiter(map(position_of.__getitem__, labels), np.int32, len(labels))


def folders_near(path: Path, stem: str, options: ReadOptions, others: Sequence[str]) -> list[Path]:
    """Returns the file's own folder, then those where well-known data sets keep its images, ending with `others`."""
    own = (stem, split_named(path.name) or options.split)
    below = ("", *own, *(f"images/{name}" for name in own), "images", *(name.format(own[1]) for name in others))
    return [base / name for base in (path.parent, path.parent.parent) for name in below]


def candidate_roots(folders: Sequence[Path], options: ReadOptions) -> list[str]:
    """Returns the folders that names may start from. A user's root replaces them, and may be one or two above."""
    if options.root is not None:
        root = Path(os.path.abspath(os.path.expanduser(options.root)))
        if not root.is_dir():
            raise DataError(f"{options.root}: no such folder; check --data_root and --val_root")
        folders = [root, *(root.joinpath(*folder.parts[1:][-depth:]) for folder in folders for depth in (2, 1))]
    return unique(os.path.abspath(folder) for at, folder in enumerate(folders) if not at or os.path.isdir(folder))


def choose_root(finder: Finder, names: Sequence[str], folders: Sequence[Path], options: ReadOptions) -> str:
    """Returns the first candidate that holds most of a sample of the names, else the one that holds the most."""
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
    """Returns the root, each name's file, and notes."""
    root = choose_root(finder, names, folders, options)
    return root, *find_moved(finder, [finder.find(root, name) for name in names], names, folders, options)


def find_moved(
    finder: Finder, hits: list[Hit], names: Sequence[str], folders: Sequence[Path], options: ReadOptions
) -> tuple[list[Hit], list[str]]:
    """Returns `hits` with the files that are found by the ends of their paths, and notes."""
    if all(size >= 0 for _, size in hits):
        return hits, []
    if options.root is None:
        refuse_urls(names, folders[0])
    moved = _by_tails(hits, names, candidate_roots(folders, options), finder, options.split)
    if sum(size < 0 for _, size in hits) - len(moved) > len(hits) / 2:
        refuse_urls(names, folders[0])
    note = "{:,} images were found by the end of their path: {} is {}"
    notes = [note.format(len(moved), names[at], moved[at][0]) for at in sorted(moved)[:1]]
    return [moved.get(at, hit) for at, hit in enumerate(hits)], notes


def refuse_urls(names: Sequence[str], where: object) -> None:
    urls = [name for name in names if is_url(name)]
    if len(urls) > len(names) / 2:
        raise DataError(
            f"{where}: the images are named by URLs, such as {urls[0][:100]}, and only local files are read. Download "
            "them under the same file names, and give their folder as --data_root"
        )


def is_url(name: str) -> bool:
    return _URL.match(name) is not None


def missing_file(name: str) -> str:
    return f"{name} is a URL, not a local file" if is_url(name) else f"no such file: {name}"


def root_advice(found: int, listed: int) -> list[str]:
    """Returns a note if most of the listed images were not found."""
    note = f"{listed - found:,} of {listed:,} images were not found; --data_root and --val_root say where they are"
    return [note] if found < listed / 2 else []


def _by_tails(hits: list[Hit], names: Sequence[str], roots: list[str], finder: Finder, split: str) -> dict[int, Hit]:
    """Returns the missing files, by position, for which the longest end of their path fits exactly one file.

    A file whose own folder is here is simply missing, unless most are: they may be spread over the root's folders.
    """
    missing = {at: _folder_and_file(names[at]) for at, (_, size) in enumerate(hits) if size < 0}
    moved: dict[int, Hit] = {}
    lost = []
    for folder, members in bucketize(missing, lambda at: missing[at][0]).items():
        is_here = "\\" not in names[members[0]] and os.path.isdir(os.path.dirname(hits[members[0]][0]))
        places = [] if is_here else _places_of(folder, [missing[at][1] for at in members], roots, finder)
        if len(places) == 1:
            moved |= {at: finder.find(places[0], missing[at][1]) for at in members}
        elif not places and not _is_other_split(_stated_split(folder), split):
            lost += members
    if len(lost) > len(hits) / 2:
        below = _files_below(roots[0], split)
        for at in lost:
            paths = below.get(missing[at][1])  # Copies count as one file: some archives hold a folder twice.
            if paths and all(filecmp.cmp(paths[0], other, shallow=False) for other in paths[1:]):
                moved[at] = finder.find(*os.path.split(paths[0]))
    # Two paths that end alike, as `cat/1.jpg` and `dog/1.jpg` do, cannot both be one file.
    claims = Counter(path for path, _ in {(hit[0], names[at]) for at, hit in moved.items()})
    claims.update({path for path, size in hits if size >= 0} if moved else ())
    return {at: hit for at, hit in moved.items() if hit[1] >= 0 and claims[hit[0]] == 1}


def place_by_tail(name: str, roots: Sequence[str]) -> str | None:
    """Finds a folder or a list by the end of its path, which must still name the split if the whole does."""
    parts = _parts(name)
    last_split = max((at for at, part in enumerate(parts) if split_of_folder(part)), default=len(parts) - 1)
    tails = (os.path.join(root, *parts[first:]) for first in range(last_split + 1) for root in roots)
    return next(filter(os.path.exists, tails), None)


def _folder_and_file(name: str) -> tuple[str, str]:
    folder, _, file = name.replace("\\", "/").replace("?d=", "").rpartition("/")  # Label Studio's local files.
    return folder, file.partition("?")[0] if "://" in folder else file


def _parts(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _stated_split(folder: str) -> str | None:
    return next(filter(None, map(split_of_folder, reversed(_parts(folder)[-2:]))), None)


def _is_other_split(stated: str | None, wanted: str) -> bool:
    return stated is not None and stated.startswith("train") != (wanted == "train")


def _places_of(folder: str, files: list[str], roots: Sequence[str], finder: Finder) -> list[str]:
    """Returns the folders under the roots that end most like this one, and hold some of its files."""
    parts, stated = _parts(folder), _stated_split(folder)
    for first in range(len(parts) + 1):
        places = {
            os.path.realpath(place): place
            for root in roots
            if os.path.isdir(place := os.path.join(root, *parts[first:]))
            and (not stated or split_of_folder(os.path.basename(root)) in (None, stated) or root == roots[0])
            and any(finder.find(place, file)[1] >= 0 for file in files[:: max(1, len(files) // _PROBED_NAMES)])
        }
        if places:
            return list(places.values())
    return []


def _files_below(root: str, split: str) -> dict[str, list[str]]:
    """Returns the images a few folders down, by name and by stem, leaving out masks and the other split's."""
    found: dict[str, list[str]] = {}
    unread = [(root, 0)]
    for folder, depth in islice(unread, _SEARCHED_FOLDERS):  # It grows meanwhile, so near folders come first.
        inner, files = Walk().entries(folder) if os.access(folder, os.R_OK) else ([], [])
        for child in inner if depth < _SEARCHED_DEPTH else ():
            name = os.path.basename(child)
            if not (is_mask_folder(name) or _is_other_split(split_of_folder(name), split)):
                unread.append((child, depth + 1))
        for file in filter(has_image_extension, files if depth else ()):
            for key in (os.path.basename(file), stem_of(file)):
                found.setdefault(key, []).append(file)
    return found
