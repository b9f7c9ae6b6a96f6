"""Says whether images are the same as before, by their content. Runs, caches and the look all ask this."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

MOST_READ = 100_000  # Of more files than this, only a sample is read.
UNREAD = np.uint64(0)
MIXER = np.uint64(0x9E3779B97F4A7C15)  # Odd, so multiplying by it spreads numbers and merges none.


@dataclass(frozen=True)
class Fingerprint:
    """Three numbers for each image, all uint64. Moving or copying the data changes none."""

    names: np.ndarray  # Which image it is, even if it is rewritten or others are added. No two share one.
    contents: np.ndarray  # A hash of its bytes, or `UNREAD`.
    sizes: np.ndarray  # Of a file, in bytes.

    @classmethod
    def of_contents(cls, contents: np.ndarray) -> "Fingerprint":
        """Makes one for images without names, which are named by their content and by how often it came before."""
        order = np.argsort(contents, kind="stable")
        occurrence = np.empty(len(contents), np.uint64)
        occurrence[order] = np.arange(len(contents)) - np.searchsorted(contents[order], contents[order])
        return cls(contents + occurrence, contents, np.zeros(len(contents), np.uint64))

    def take(self, rows: np.ndarray) -> "Fingerprint":
        return Fingerprint(self.names[rows], self.contents[rows], self.sizes[rows])

    def with_rows(self, rows: np.ndarray, other: "Fingerprint") -> "Fingerprint":
        """Returns a copy in which these rows have the contents and sizes of `other`."""
        contents, sizes = self.contents.copy(), self.sizes.copy()
        contents[rows], sizes[rows] = other.contents, other.sizes
        return replace(self, contents=contents, sizes=sizes)

    @property
    def is_whole(self) -> bool:
        """Whether every image was read."""
        return bool(self.contents.all())

    @property
    def keys(self) -> np.ndarray:
        """One number for each image: its content, or else its name and size."""
        return np.where(self.contents == UNREAD, self.names + self.sizes, self.contents)


def hashes(contents: Iterable[bytes | memoryview]) -> np.ndarray:
    """Returns a uint64 hash of each."""
    return np.frombuffer(b"".join(hashlib.sha256(content).digest()[:8] for content in contents), "<u8")


def digest(*facts: object) -> str:
    """Returns 32 hex digits for arrays, by their bytes, and for settings, by how Python writes them."""
    total = hashlib.sha256()
    for fact in facts:
        total.update(ascii(fact.shape if isinstance(fact, np.ndarray) else fact).encode())
        if isinstance(fact, np.ndarray) and fact.size:
            total.update(np.ascontiguousarray(fact).view(np.uint8).data)
    return total.hexdigest()[:32]


def rows_in(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Returns for each of `wanted` a row of `among` that equals it, or -1."""
    if not len(among):
        return np.full(len(wanted), -1)
    order = np.argsort(among, kind="stable")
    found = order[np.minimum(np.searchsorted(among[order], wanted), len(among) - 1)]
    return np.where(among[found] == wanted, found, -1)
