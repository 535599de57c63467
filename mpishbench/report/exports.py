"""The CSV and JSON files that are made from a results folder's records."""

import json
from pathlib import Path

import pandas as pd
from filelock import FileLock

from mpishbench import store
from mpishbench.analysis.frames import cell_name
from mpishbench.analysis.results import Results
from mpishbench.errors import InputError
from mpishbench.report.tables import timing_groups

TABLES = ("runs", "epochs", "summary", "timecost")


def csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.copy()
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        risky = [each for each in frame[column].dropna().unique() if str(each).startswith(tuple("=+-@\t\r"))]
        if risky:
            safe[column] = frame[column].replace({each: f"'{each}" for each in risky})
    return safe.to_csv(index=False, lineterminator="\n", float_format="%.8g")


def inspect(out: Path) -> None:
    """Refuse a folder that this release can't read, or in which exports would replace someone's files."""
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file, not a folder")
    records = store.load([out])
    if store.origin(out) != out:
        raise InputError(f"{out} holds a results.json without its runs, and would lose it: use another --out")
    for name in () if records.runs or records.timings or (out / ".lock").exists() else TABLES:
        if (out / f"{name}.csv").exists():
            raise InputError(f"{out / name}.csv was not written here, and would be replaced: use another --out")


def claim(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / ".lock").touch()
        (out / "runs").mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None


def export(out: Path) -> store.Records:
    """Rewrite the folder's exports, and return the records that they were made from."""
    with FileLock(out / ".lock"):
        results = Results(store.load([out]))
        store.write(out / "results.json", results.records)
        for name in TABLES:
            store.write(out / f"{name}.csv", csv(getattr(results, name)))
    return results.records


def benchmark_files(results: Results) -> dict[str, str]:
    """Files for github-action-benchmark, which takes one direction of "better" a file."""
    bigger, smaller = [], []
    for row in results.summary.dropna(subset="mean").itertuples():
        name = f"{cell_name(row.dataset, row.model, row.setting, depth=row.depth)} {row.act}"
        spread = {"range": f"± {row.std:.2f}"} if row.n > 1 else {}
        bigger.append({"name": name, "unit": "%", "value": row.mean, **spread, "extra": f"{row.n} seed(s)"})
    for place, rows in timing_groups(results.timecost):
        for row in rows.itertuples():
            name = f"{place} {row.mode} {row.act}"
            smaller.append({"name": name, "unit": "ms", "value": row.ms, "extra": row.processor})
            if row.act != row.reference:
                half = f"± {(row.ratio_high - row.ratio_low) / 2:.3f}"
                smaller.append({"name": f"{name} / {row.reference}", "unit": "×", "value": row.ratio, "range": half})
    files = {"bigger-is-better.json": bigger, "smaller-is-better.json": smaller}
    return {name: json.dumps(entries, indent=1, allow_nan=False) for name, entries in files.items()}
