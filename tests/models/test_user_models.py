import sys
import textwrap

import keras
import numpy as np
import pytest

from tapewright.models.catalog import build_model, describe, is_user_code
from tapewright.models.errors import ModelError
from tapewright.models.surgery.tuning import head_layers

SHAPE = (4, 4, 3)
HEADER = "import keras\nfrom keras import layers\ndef net(shape, n):\n"
LINEAR = "return keras.Sequential([keras.Input(shape), layers.Flatten(), layers.Dense(n)])"
FUNCTIONAL = "x = keras.Input(shape); y = layers.Dense(n)(layers.Flatten()(x))\n"
SUBCLASSED = """
class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.flatten, self.last = layers.Flatten(), layers.Dense(n)

    def call(self, x):
        return self.last(self.flatten(x))

return Net()
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(body, name="nets.py"):
        (tmp_path / name).write_text(HEADER + textwrap.indent(body, "    "))
        return f"{name}:net"

    return write


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("body", [LINEAR, FUNCTIONAL + "return keras.Model(x, y)", SUBCLASSED])
def test_each_style_of_model_computes_its_function_in_float32(write, body, policy):
    keras.config.set_dtype_policy(policy)
    try:
        model = build_model(write(body), SHAPE, 5)
    finally:
        keras.config.set_dtype_policy("float32")
    images = np.random.default_rng(0).normal(size=(2, *SHAPE)).astype("float32")
    kernel, bias = model.get_weights()
    outputs = model(images).numpy()
    assert outputs.dtype == "float32" and [layer.units for layer in head_layers(model)] == [5]
    np.testing.assert_allclose(
        outputs, images.reshape(2, -1) @ kernel + bias, atol=1e-5 if policy == "float32" else 0.1
    )


def test_a_module_in_the_working_folder_and_a_file_that_imports_its_neighbour(write):
    write(LINEAR, "neighbouring_nets.py")
    reference = write("import neighbouring_nets\nreturn neighbouring_nets.net(shape, n)")
    assert build_model(reference, SHAPE, 2).output_shape == (None, 2)
    assert build_model("neighbouring_nets:net", SHAPE, 3).output_shape == (None, 3)


def test_describing_user_code_does_not_run_it(write, tmp_path):
    reference = write(LINEAR)
    with open("nets.py", "a") as file:
        file.write("\nopen('ran', 'w').close()")
    assert is_user_code(reference) and describe(reference).normalize == "unit"
    assert not (tmp_path / "ran").exists()
    build_model(reference, SHAPE, 2)
    assert (tmp_path / "ran").exists()


def test_a_detector_may_give_a_row_an_anchor(write):
    reference = write("return keras.Sequential([keras.Input(shape), layers.Dense(n + 5), layers.Reshape((-1, n + 5))])")
    assert build_model(reference, SHAPE, 2).output_shape == (None, 16, 7)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"ZeroDivisionError.*nets\.py, line 4"),
        ("return (", r"Importing nets\.py failed.*SyntaxError"),
        ("pass", "returned builtins.NoneType. It must return a keras.Model"),
        (LINEAR.replace("Dense(n)", "Dense(9)"), r"shape \(None, 9\), but the task needs 2"),
        (LINEAR.replace("Input(shape)", "Input((8, 8, 3))"), r"cannot take images of shape \(4, 4, 3\)"),
        (LINEAR.replace("Dense(n)", "Dense(n, 'softmax')"), "ends in a softmax"),
        (FUNCTIONAL + "return keras.Model(x, keras.ops.softmax(y))", "ends in a softmax"),
        (FUNCTIONAL + "return keras.Model(x, {'z': y[:, :1], 'a': y})", "the first is the one that is scored"),
        (LINEAR.replace("Input(shape)", "Input((4, 4, 1))"), r"Pass --channels=1\.$"),
        (LINEAR.replace("Input(shape)", "Input((8, 6, 1))"), "Pass --channels=1 --image_size=8x6"),
        (
            SUBCLASSED.replace("self, x", "self, x, training=False").replace("(x))", "(x)), *[x] * training"),
            "more outputs in training",
        ),
    ],
)
def test_a_faulty_function_is_explained(write, body, message):
    with pytest.raises(ModelError, match=message):
        build_model(write(body), SHAPE, 2)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("absent.py:net", r"no file .*absent\.py"),
        ("absent_package.nets:net", "no module named 'absent_package.nets'"),
        ("nets.py:other", "nothing named 'other'. It defines: net"),
        ("nets.py:keras", "is not a function"),
        ("nets.py:", "Write FILE.py:NAME"),
    ],
)
def test_a_faulty_reference_is_explained(write, reference, message):
    write(LINEAR)
    with pytest.raises(ModelError, match=message):
        build_model(reference, SHAPE, 2)
