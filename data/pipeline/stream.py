"""The input stream: example k of a run, augmentation included, is a function of (seed, k)."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from ..images.scan import as_written, available_cores, on_threads
from ..source import Source
from ..targets import IMAGE_SIZE, Example
from ..transforms import Transform
from ..transforms.custom import Augmented
from .bad_examples import ATTEMPTS, BadExamples
from .cache import Cache
from .order import Order, alternating, draws

PARTS_IN_FLIGHT = 2
THREADS_A_PART = 8
Side = Literal["host", "device", "resident"]
"""Where the random stage runs. `resident` is the device, with the cache and any spatial target there too."""


class Stream:
    """Gives the same examples with any cache, any number of threads, and however the run is cut into parts."""

    def __init__(
        self,
        source: Source,
        transform: Transform,
        order: Order,
        *,
        seed: int = 0,
        cache: Cache | None = None,
        threads: int = 0,
        tolerated_share: float = 0.0,
        stop_at_bad: bool = False,
        side: Side = "host",
        alternate_mirror: bool = False,
    ) -> None:
        """Opens a stream that notes a bad example in `bad` and replaces it, or with `stop_at_bad` raises an `OpError`.

        Unless `side` is the host, `parts` stops short of the random stage, which `finish` adds. With
        `alternate_mirror`, a transform that mirrors at random mirrors each example in every other epoch.
        """
        self.side = side
        self._stop_at_bad = stop_at_bad
        self.source, self.transform, self.cache = source, transform, cache
        self.bad = BadExamples(source, tolerated_share)
        self._order, self._seed, self._threads = order, seed, threads or available_cores()
        self._alternate = alternating(len(source), seed) if alternate_mirror else None
        in_memory = bool(cache and not isinstance(cache.pixels, np.memmap))
        if side == "host":
            self._sends_batches = transform.varies_batches and not source.target.spatial
        else:
            self._sends_batches = in_memory or not source.target.spatial
        with tf.device("CPU"):
            self._read_target = transform.fix_target(source.target).reader(cached=in_memory)
            numbers = {name: rows for name, rows in source.targets.items() if rows.dtype.kind not in "UT"}
            self._columns = {name: tf.constant(rows) for name, rows in numbers.items()}
            is_sized = source.target.spatial and source.sizes is not None and side == "host"
            self._sizes = {IMAGE_SIZE: tf.constant(source.sizes, tf.int32)} if is_sized else {}
            self._read = cache.reader() if cache else source.images.reader()
            self._images = tf.constant(cache.rows(source) if cache else source.image_ids, tf.int64)
            self._stand_ins = self._replace_unreadable(cache.unreadable(source)) if cache else None
            stacked = cache.stacked() if cache and side != "host" else None
            # A data set would keep a copy of a tensor. A variable shares its memory, if it is only ever read whole.
            self._stacked = tf.Variable(stacked, False) if cache and side == "device" else None
            keeps_target = side == "resident" and source.target.spatial
            kept = self._read_target(tf.range(len(source), dtype=tf.int64)) if keeps_target else {}
            self._kept_types = {name: rows.dtype for name, rows in kept.items()}
            # TensorFlow would leave int32 on the host.
            tables = [tf.cast(rows, tf.int64) if rows.dtype == tf.int32 else rows for rows in kept.values()]
        self.resident = (stacked, *tables) if side == "resident" else ()

    def parts(self, places: tf.data.Dataset) -> tf.data.Dataset:
        """Returns a batch for each vector of consecutive places in the run. The vectors' length must be static."""
        size = places.element_spec.shape[0]
        with tf.device("CPU"):
            requests = places.map(as_written(self._request))
            if not self.cache:
                parts = self._from_files(requests, size)
            elif self._sends_batches:
                parts = requests.map(as_written(self._send), max(self._at_once(size), min(self._threads, 4)))
            else:
                load = as_written(tf.function(self._send, autograph=False))
                parts = self._in_parallel(requests, size, lambda *request: self._batch(request, load, size))
            return on_threads(parts.prefetch(PARTS_IN_FLIGHT), self._threads)

    def finish(self, sent: tuple[tf.Tensor, Example, tf.Tensor], *resident: tf.Tensor) -> Example:
        """Makes of what `parts` gave the part that the host would have made. Traced, on the device."""
        images, notes, numbers = sent
        for (name, dtype), table in zip(self._kept_types.items(), resident[1:], strict=True):
            notes = notes | {name: tf.cast(tf.gather(table, notes[name]), dtype)}
        columns = {name: notes[name] for name in self._columns}
        return columns | self.transform.vary(tf.gather(resident[0], images) if resident else images, notes, numbers)

    def example(self, place: int) -> dict[str, np.ndarray]:
        """Returns one example to look at. Raises an `OpError` if its image is bad."""
        with tf.device("CPU"):
            return {name: value.numpy() for name, value in self._example(tf.constant([place], tf.int64)).items()}

    def stages(self) -> dict[str, Callable[[tf.Tensor, tf.Tensor], Any]]:
        """Returns, for timing, a traceable function for each stage that takes an example up to that stage's end."""

        def read(example: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:  # An argument's name becomes a node's.
            return self._read(tf.gather(self._images, example))

        from_files = {"read": read, "decode": lambda example, numbers: self.transform.fix(read(example, numbers))}
        return {**({} if self.cache else from_files), "augment": self._send}

    @functools.cached_property
    def _example(self) -> Callable[[tf.Tensor], Example]:
        def load(places: tf.Tensor) -> Example:
            examples, numbers = self._request(places)
            return self._load(examples[0], numbers[0])

        return tf.function(load, autograph=False)

    def _request(self, places: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        examples, numbers = self._order(places), draws(places, self._seed)
        numbers = self._alternate(places, examples, numbers) if self._alternate else numbers
        return examples if self._stand_ins is None else tf.gather(self._stand_ins, examples), numbers

    def _load(self, example: tf.Tensor, numbers: tf.Tensor, transform: Transform | None = None) -> Example:
        transform = transform or self.transform
        finish = transform.vary if self.cache else transform
        notes = self._notes(example, self._read_target(example))
        columns = {name: notes[name] for name in self._columns}  # A transform may change one, but need not pass it on.
        made = finish(self._read(tf.gather(self._images, example)), notes, numbers)
        return columns | {name: value for name, value in made.items() if name != IMAGE_SIZE}

    def _notes(self, examples: tf.Tensor, target: Example) -> Example:
        """Returns what a transform gets beside the image."""
        columns = self._columns | self._sizes
        return target | {name: tf.gather(column, examples) for name, column in columns.items()}

    def _send(self, examples: tf.Tensor, numbers: tf.Tensor) -> Any:
        """Does the host's work for an example, or from a cache also for a vector of them."""
        if self.side == "host":
            return self._load(examples, numbers)
        images = tf.gather(self._images, examples)
        if not self.cache:
            images = self.transform.fix(self._read(images))
        elif self._stacked is not None:
            images = tf.gather(self._stacked.value(), images)
        target = dict.fromkeys(self._kept_types, examples) or self._read_target(examples)  # A device's own, by row.
        return images, self._notes(examples, target), numbers

    def _batch(self, request: tuple[tf.Tensor, ...], load: Callable[..., Any], size: int) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensor_slices(request).map(load, self._threads).batch(size, drop_remainder=True)

    def _in_parallel(self, requests: tf.data.Dataset, size: int, load_part: Callable[..., Any]) -> tf.data.Dataset:
        """Loads several parts at once, so that no one thread has to touch every image."""
        at_once = self._at_once(size)
        return requests.interleave(as_written(load_part), at_once, num_parallel_calls=at_once, deterministic=True)

    def _at_once(self, size: int) -> int:
        """Returns how many parts to load at once. One part, and above all a small one, cannot busy many threads."""
        return max(PARTS_IN_FLIGHT, -(-self._threads // min(size, THREADS_A_PART)))

    def _from_files(self, requests: tf.data.Dataset, size: int) -> tf.data.Dataset:
        """Loads parts without a cache, and replaces their bad examples.

        A graph cannot catch an error, but a data set can drop it and fall through to the next one in a chain.
        """
        load = load_plain = as_written(tf.function(self._send, autograph=False))
        rows = tf.data.Dataset.from_tensor_slices
        # The user's function waits until an image has been read, so that its failure is not taken for the image's.
        own = self.transform if isinstance(self.transform, Augmented) else None
        if own:
            load_plain = as_written(tf.function(functools.partial(self._load, transform=own.inner), autograph=False))

        def load_or_replace(example: tf.Tensor, numbers: tf.Tensor) -> tf.data.Dataset:
            def attempt(count: tf.Tensor) -> Example:
                stand_in = tf.numpy_function(self._stand_in, [example, count], tf.int64)
                return load_plain(tf.reshape(stand_in, []), numbers)

            failure = tf.data.Dataset.from_tensors((example, numbers)).map(load_plain)
            attempts = tf.data.Dataset.range(2 if self._stop_at_bad else ATTEMPTS).map(as_written(attempt))
            found = attempts.ignore_errors().concatenate(failure).take(1)
            return found.map(as_written(lambda plain: own.finish(plain, numbers))) if own else found

        def load_part(examples: tf.Tensor, numbers: tf.Tensor) -> tf.data.Dataset:
            quick = self._batch((examples, numbers), load, size).ignore_errors()
            careful = rows((examples, numbers)).flat_map(as_written(load_or_replace)).batch(size, drop_remainder=True)
            return quick.concatenate(careful).take(1)

        return self._in_parallel(requests, size, load_part)

    def _stand_in(self, example: np.ndarray, attempt: np.ndarray) -> np.int64:
        stand_in = self.bad.stand_in(int(example), int(attempt))
        return np.int64(example if self._stop_at_bad else stand_in)

    def _replace_unreadable(self, unreadable: np.ndarray) -> tf.Tensor | None:
        if not unreadable.any():
            return None
        stand_ins = np.arange(len(unreadable))
        for example in np.flatnonzero(unreadable).tolist():
            candidates = (self.bad.stand_in(example, attempt) for attempt in range(1, ATTEMPTS))
            stand_ins[example] = next((other for other in candidates if not unreadable[other]), example)
        self.bad.check()
        return tf.constant(stand_ins, tf.int64)
