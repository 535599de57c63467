import json
import shutil
from pathlib import Path

import made_up
import pandas as pd
import pytest

import mpishbench
from mpishbench import store
from mpishbench.report import exports

RELEASED = sorted((Path(__file__).parent / "formats").iterdir())


def contains(new, old):
    if isinstance(old, dict):
        return all(key in new and contains(new[key], each) for key, each in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


@pytest.mark.parametrize("released", RELEASED, ids=lambda path: path.name)
def test_every_released_format_opens_whole(released, command):
    """These folders were written by releases. Never regenerate them."""
    shutil.copytree(released, "results")
    assert mpishbench.load().records == mpishbench.load("results/results.json").records
    exports.export(Path("results"))
    assert contains(*(json.loads((each / "results.json").read_text()) for each in (Path("results"), released)))
    for name in exports.TABLES:  # they hold the keys and ids too, so those can't drift
        old = pd.read_csv(released / f"{name}.csv")
        pd.testing.assert_frame_equal(pd.read_csv(f"results/{name}.csv")[old.columns], old)
    assert "learned-" in command("plot").out


@pytest.mark.parametrize("content, cause", [('{"format": 2, "spec": 1}', "upgrade mpishbench"), ('{"form', "damaged")])
@pytest.mark.parametrize("line", ["train --preset quick", "timecost", "compare", "report"])
def test_a_newer_or_damaged_folder_is_refused_and_left_alone(command, line, content, cause):
    made_up.folder("results", made_up.runs({"relu": [1]}))
    store.write(Path("results/runs/x/run.json"), content)
    before = {path: path.is_file() and path.read_bytes() for path in Path("results").rglob("*")}
    outcome = command(line)
    assert outcome.status == 2 and cause in outcome.err and str(Path("x/run.json")) in outcome.err
    assert {path: path.is_file() and path.read_bytes() for path in Path("results").rglob("*")} == before


def test_a_broken_write_leaves_the_old_file():
    store.write(Path("a.csv"), "old")
    with pytest.raises(OSError, match=r"a\.csv"), store.replacing(Path("a.csv")) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert [(each.name, each.read_text()) for each in Path().iterdir()] == [("a.csv", "old")]


def test_a_lone_export_is_not_overwritten(command):
    Path("results").mkdir()
    shutil.copy(RELEASED[0] / "results.json", "results")
    assert command("train --preset quick").status == 2
    assert len(mpishbench.load().runs) == len(mpishbench.load(RELEASED[0]).runs)
