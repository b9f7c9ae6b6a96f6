"""What a release stored opens whole. tests/make_stored_runs.py made the fixture, which is never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sample_files import read

import tapewright

FIXTURE, MADE_IN = Path(__file__).parents[2] / "fixtures" / "every_task_format_1", "/data/stored"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.fixture
def home(tmp_path):
    home = shutil.copytree(FIXTURE, tmp_path / "stored")
    for config in home.glob("runs/*/config.json"):
        config.write_text(config.read_text().replace(MADE_IN, str(home)))
    return home


def assert_scores(found, expected):
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name != "misread"])
def test_a_run_scores_and_ends_as_it_did_in_its_release(home, name):
    run = {"model_dir": home / "runs" / name, "trust_code": True}
    assert_scores(vars(tapewright.evaluate(**run)), EXPECTED[name]["scored"])
    result = tapewright.train(**run)
    assert (result.resumed_from, result.step) == (2, 4)
    assert_scores(result.val, EXPECTED[name]["ended"])
    assert json.loads((run["model_dir"] / "config.json").read_text())["format"] == 2
    assert tapewright.train(**run).val == result.val  # From the examples that it has now stored.


def test_a_run_whose_data_now_reads_otherwise_works_but_resumes_only_on_request(home):
    run = {"model_dir": home / "runs/misread", "trust_code": True}
    assert tapewright.predict(input=home / "photos/test", output=home / "found.jsonl", **run).images == 4
    assert tapewright.export(output=home / "exported", **run).output
    assert Path(tapewright.report(run["model_dir"]).output).is_file()
    with pytest.raises(tapewright.UsageError, match=r"(?s)reads it more correctly.*--allow_change"):
        tapewright.train(**run)
    assert tapewright.train(allow_change=True, **run).step == 4


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("classes", {}),
        ("tags", {"wanted": "tags"}),
        ("numbers", {"wanted": "values", "label_column": "side"}),
        ("boxes", {"wanted": "boxes"}),
    ],
)
def test_a_pack_holds_what_its_table_does(name, settings):
    packed, listed = read(FIXTURE / "packs" / name, **settings), read(FIXTURE / f"{name}.csv", **settings)

    def by_image(source):
        def targets(row):
            boxes = source.boxes and slice(*source.boxes.offsets[row : row + 2])
            own = [source.boxes.corners[boxes].round(4), source.boxes.labels[boxes]] if boxes else []
            own += [] if source.labels is None else [source.labels[row]]
            return [
                np.asarray(value).tolist() for value in (*own, *(c[row] for _, c in sorted(source.targets.items())))
            ]

        return {source.images.read(int(image)): targets(row) for row, image in enumerate(source.image_ids)}

    assert (len(packed), packed.label_names) == (24, listed.label_names)
    assert by_image(packed) == by_image(listed)
