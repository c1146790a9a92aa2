"""Runs that were saved with their tables in format 2."""

from pathlib import Path

import pandas as pd
import pytest

import gnas_fast as gf

SAVED_RUNS = sorted((Path(__file__).parent / "format_2").iterdir())


@pytest.mark.parametrize("run_directory", SAVED_RUNS, ids=lambda path: path.name)
def test_saved_runs_keep_their_predictions(run_directory):
    """If a change breaks this, teach `load` the old layout. Never regenerate these files."""
    actual = gf.load(run_directory).predict(run_directory / "newer.csv")
    expected = pd.read_csv(run_directory / "predictions.csv", keep_default_na=False)
    for name in actual.select_dtypes(["datetime", "datetimetz"]):
        expected[name] = pd.to_datetime(expected[name]).astype(actual[name].dtype)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-4, atol=1e-6)
