import pytest

from tapewright import Config
from tapewright.assembly.unused import FOR_FORMATS, warn_of_unused
from tapewright.data.formats.discovery import FORMATS
from tapewright.tasks import Classification


@pytest.mark.parametrize(
    ("formats", "unused"),
    [
        (["folders", "folders"], {"image_column", "label_column", "box_format"}),
        (["coco"], {"image_column", "label_column"}),
        (["tfrecord"], {"box_format"}),
        (["folders", "csv"], set()),
        ([], set()),
    ],
)
def test_a_setting_for_another_format_gets_a_warning(formats, unused, caplog):
    warn_of_unused(Classification(Config(label_column="x", image_column="y", box_format="xyxy")), False, formats)
    said = {message.partition(";")[0] for message in caplog.messages}
    assert said == {f"--{name} has no effect on data read as {formats[0]}" for name in unused}


def test_the_table_names_real_formats():
    assert {name for names in FOR_FORMATS.values() for name in names} <= FORMATS.keys()
