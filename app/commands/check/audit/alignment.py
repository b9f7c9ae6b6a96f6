"""Lays one thumbnail over another, however it was cropped, scaled, tilted, mirrored or turned, and compares them.

A coarse search over windows finds the place. Lucas and Kanade's method then fits an affine map.
"""

import functools

import numpy as np

SIDE = 48  # Of a thumbnail: the whole image, grey, stretched to a square.
COARSE, MIDDLE = 8, 0.75  # The search looks for this share of one image's sides in the other, at so many pixels.
WINDOW_SIDES, WINDOW_STEP = (0.42, 0.5, 0.58, 0.66, 0.75, 0.86, 1.0), 0.08
STEPS = ((12, 4), (24, 3), (SIDE, 2))  # The side at which the map is fitted, and how many steps it takes there.
LEAST_OVERLAP = 0.3
PAIRS_AT_ONCE = 32


def mismatch(thumbnails: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Returns for each pair 1 less the correlation of their details where they overlap, which is 0 for copies."""
    chunks = np.array_split(pairs, len(pairs) // PAIRS_AT_ONCE + 1) if len(pairs) else []
    return np.concatenate([np.zeros(0), *(_mismatch(*thumbnails[chunk.T].astype(np.float32)) for chunk in chunks)])


def _mismatch(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    (fit, part, maps), (back_fit, back_part, back_maps) = _search(one, other), _search(other, one)
    is_back = (back_fit > fit)[:, None, None]
    part, whole, maps = (np.where(is_back, *both) for both in ((back_part, part), (one, other), (back_maps, maps)))
    for side, steps in STEPS:
        maps = _refined(_shrunk(part, side), _shrunk(whole, side), maps, steps)
    laid, inside = _sampled(whole, maps)
    correlation = (_standard(_details(part, inside), inside) * _standard(_details(laid, inside), inside)).sum((1, 2))
    overlap = inside.mean((1, 2)) * np.minimum(1, np.abs(np.linalg.det(maps[:, :, :2])))
    return np.where(overlap >= LEAST_OVERLAP, 1 - correlation, 1)


def _search(part: np.ndarray, whole: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the best correlation of `part`'s middle with a window of `whole`, `part` turned to suit, and the map.

    A map is [2, 3]: from a place (y, x, 1) in `part` to one in `whole`, where both reach from -1 to 1.
    """
    count, (sides, centres, means) = len(part), _windows()
    windows = (means @ whole @ means.T).reshape(count, len(sides), COARSE, len(sides), COARSE)
    windows = windows.transpose(0, 1, 3, 2, 4).reshape(count, -1, COARSE**2)
    spread = np.einsum("nwp,nwp->nw", windows, windows) - np.einsum("nwp->nw", windows) ** 2 / COARSE**2
    turned = np.stack([np.rot90(view, turns, (1, 2)) for view in (part, part[:, :, ::-1]) for turns in range(4)], 1)
    middle = _means(MIDDLE, 0, COARSE)
    fits = windows @ _standard(middle @ turned @ middle.T).reshape(count, 8, -1).transpose(0, 2, 1)
    fits = (fits / np.sqrt(np.maximum(spread, 0) + COARSE**2)[:, :, None]).reshape(count, -1)
    row, column, turn = np.unravel_index(fits.argmax(1), (len(sides), len(sides), 8))
    maps = np.zeros((count, 2, 3), np.float32)
    maps[:, 0, 0], maps[:, 1, 1] = sides[row] / MIDDLE, sides[column] / MIDDLE
    maps[:, 0, 2], maps[:, 1, 2] = centres[row], centres[column]
    return fits.max(1), turned[np.arange(count), turn], maps


def _refined(part: np.ndarray, whole: np.ndarray, maps: np.ndarray, steps: int) -> np.ndarray:
    """Returns the maps after some steps of Gauss and Newton, each of which moves `part` and undoes that on the map."""
    count, side = part.shape[:2]
    slopes = np.stack(np.gradient(part, 2 / side, axis=(1, 2)), 1).reshape(count, 2, 1, -1)
    by_entry = (slopes * _places(side)).reshape(count, 6, -1)
    for _ in range(steps):
        laid, inside = _sampled(whole, maps)
        scale = np.sqrt((_centred(part, inside) ** 2).sum((1, 2), keepdims=True)) + 1
        errors = (_standard(laid, inside) - _standard(part, inside)).reshape(count, -1, 1)
        jacobian = by_entry * (inside.reshape(count, 1, -1) / scale)
        curvature = jacobian @ jacobian.transpose(0, 2, 1) + np.eye(6, dtype=np.float32) / 100
        move = np.linalg.solve(curvature, jacobian @ errors).reshape(count, 2, 3).clip(-0.2, 0.2)
        maps = maps - maps[:, :, :2] @ move
    return maps


def _sampled(images: np.ndarray, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the images' values where the maps lead each pixel, bilinearly, and 1 where that is inside."""
    count, side = images.shape[:2]
    places = maps @ _places(side)
    inside = (np.abs(places) < 1).all(1).astype(np.float32)
    places = ((places + 1) * (side / 2) - 0.5).clip(0, side - 1.001)
    low = np.floor(places)
    (down, across), flat = (places - low).transpose(1, 0, 2), images.ravel()
    at = (low[:, 0] * side + low[:, 1]).astype(np.intp) + side**2 * np.arange(count)[:, None]
    above, below = (flat[row] * (1 - across) + flat[row + 1] * across for row in (at, at + side))
    return (above + (below - above) * down).reshape(images.shape), inside.reshape(images.shape)


def _details(images: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Returns the images without their shading, which unrelated ones share, and without their noise."""
    fine, broad = (blur @ (images * inside) @ blur / (blur @ inside @ blur + 1e-6) for blur in map(_blur, (0.8, 2.5)))
    return fine - broad


def _centred(images: np.ndarray, inside: np.ndarray) -> np.ndarray:
    axes = {"axis": (-2, -1), "keepdims": True}
    return inside * (images - (images * inside).sum(**axes) / np.maximum(inside.sum(**axes), 1))  # type: ignore[call-overload]


def _standard(images: np.ndarray, inside: np.ndarray | None = None) -> np.ndarray:
    """Returns the values inside with a mean of 0 and a length of 1. Those of a flat image stay near 0."""
    images = _centred(images, np.ones(images.shape[-2:], np.float32) if inside is None else inside)
    return images / np.sqrt((images**2).sum((-2, -1), keepdims=True) + 1)


def _shrunk(images: np.ndarray, side: int) -> np.ndarray:
    return _means(1, 0, side) @ images @ _means(1, 0, side).T


@functools.cache
def _windows() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the sides and centres of the stretches of an axis that are searched, and their `_means` in one matrix."""
    spans = [
        (side, centre)
        for side in WINDOW_SIDES
        for centre in np.linspace(side - 1, 1 - side, 1 + 2 * round((1 - side) / WINDOW_STEP / 2 + 0.2))
    ]
    sides, centres = np.transpose(spans)
    return sides, centres, np.concatenate([_means(*span, COARSE) for span in spans])


@functools.cache
def _means(side: float, centre: float, cells: int) -> np.ndarray:
    """Returns a matrix [cells, SIDE] that takes soft means over the cells of this stretch of an axis."""
    middles = centre + side * _middles(cells)
    weights = np.maximum(0, 1 - np.abs(middles[:, None] - _middles(SIDE)) / (2 * side / cells))
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


@functools.cache
def _blur(pixels: float) -> np.ndarray:
    return np.exp(-((np.arange(SIDE)[:, None] - np.arange(SIDE)) ** 2) / (2 * pixels**2)).round(4).astype(np.float32)


@functools.cache
def _places(side: int) -> np.ndarray:
    """Returns the (y, x, 1) of each pixel, as [3, pixels]."""
    rows, columns = np.meshgrid(_middles(side), _middles(side), indexing="ij")
    return np.stack([rows.ravel(), columns.ravel(), np.ones(side**2)]).astype(np.float32)


def _middles(cells: int) -> np.ndarray:
    return (2 * np.arange(cells) + 1) / cells - 1
