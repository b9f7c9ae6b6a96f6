"""What people call the columns of a table. Earlier words win."""

import re

FILE_WORDS = ("filename", "filepath", "imagepath", "imgpath", "imagefile", "imagename", "path", "file", "fname")
IMAGE_WORDS = (*FILE_WORDS, "image", "img", "picture", "photo", "imageid", "imgid", "idcode", "id", "name")
LABEL_WORDS = (
    *("label", "labels", "labelname", "class", "classname", "classid", "labelid", "category", "categoryid"),
    *("target", "breed", "species", "angle"),
)
SPLIT_WORDS = ("split", "set", "subset", "dataset", "partition")
VALIDATION_FLAGS = {  # Columns of yes and no, with the split that each answer means.
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), ("val", "train")),
    **dict.fromkeys(("istrain", "istraining"), ("train", "val")),
    "istrainingimage": ("train", "test"),  # CUB's.
    "istest": ("test", "train"),
}
CROWD_WORDS = ("iscrowd", "crowd", "isgroupof", "groupof")
IGNORED_WORDS = ("difficult", "isdifficult", "ignore", "ignored", "invalid")
CORNER_WORDS = ("xmin", "ymin", "xmax", "ymax")
_ROW_NUMBER_WORDS = ("", "unnamed0", "index", "idx", "id", "no", "row")
TURN_WORDS = ("rotation", "angle", "theta")
# Never taken for the label, even when no other column is left.
OTHER_WORDS = (*_ROW_NUMBER_WORDS, "width", "height", "url", "isvalid", *SPLIT_WORDS, *CORNER_WORDS)
COLUMN_WORDS = {*IMAGE_WORDS, *LABEL_WORDS, *SPLIT_WORDS, *CORNER_WORDS, "x", "y", "w", "h", "width", "height"}
COLUMN_WORDS.add("encodedpixels")  # Kaggle's run lengths.


def word(cell: str) -> str:
    """Returns one spelling for `File Name`, `file_name` and `fileName`."""
    return re.sub(r"[\W_]", "", cell.casefold())
