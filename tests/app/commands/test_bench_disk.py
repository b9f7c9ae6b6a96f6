import errno
import os
import resource

import pytest
from sample_files import encode, pixels, read, write, write_records

from tapewright.commands.bench import disk
from tapewright.data import synthetic

IMAGES = [encode(pixels(seed, 60 + seed, 80)) for seed in range(6)]


@pytest.fixture(params=["files", "records"])
def source(request, tmp_path):
    if request.param == "records":
        write_records(
            tmp_path / "data" / "a.tfrecord", [{"image": data, "label": n % 2} for n, data in enumerate(IMAGES)]
        )
    else:
        for number, data in enumerate(IMAGES):
            write(tmp_path / "data" / str(number % 2) / f"{number}.jpg", data)
    return read(tmp_path / "data")


def test_an_extent_holds_its_image(source):
    for image in source.image_ids.tolist():
        path, offset, length = source.images.extent(image)
        with open(path, "rb") as file:
            assert os.pread(file.fileno(), length, offset) == source.images.read(image)


def test_files_that_are_in_the_page_cache_are_read_from_the_disk(source):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    try:
        descriptor = os.open(source.images.extent(0)[0], os.O_RDONLY | os.O_DIRECT)
    except OSError:
        pytest.skip("the temporary folder has no direct reads")
    os.preadv(descriptor, [disk.mmap.mmap(-1, 4096)], 0)
    os.close(descriptor)
    if resource.getrusage(resource.RUSAGE_SELF).ru_inblock == before:
        pytest.skip("the temporary folder is not on a disk")
    reading = disk.measure_reading(source, 2, 60)
    assert reading["read_from"] == "disk" and reading["read_bytes_per_second"] > 0
    assert reading["bytes_per_image"] == sum(map(len, IMAGES)) / len(IMAGES)


def test_a_rate_that_is_the_page_caches_says_so(source, monkeypatch):
    def refusing(path, flags, open_file=os.open):
        if flags & os.O_DIRECT:
            raise OSError(errno.EINVAL, "Invalid argument")
        return open_file(path, flags)

    monkeypatch.setattr(os, "open", refusing)
    reading = disk.measure_reading(source, 2, 60)
    assert reading["read_from"] == "page_cache" and reading["read_bytes_per_second"] > 0


def test_data_in_memory_reads_nothing():
    assert disk.measure_reading(synthetic.shapes((8, 8), "val"), 2, 60) == {}
