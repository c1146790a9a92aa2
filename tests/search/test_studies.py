import json

import pytest

import gnas_fast as gf
from gnas_fast.searches import method_for
from gnas_fast.studies import STUDIES, Row, Study, reproduce, static

SEARCH = Row("toy", "DSS", "random-space", settings={"epochs": 1}, published="12.3")
TOY = Study(
    "A toy",
    [
        SEARCH,
        Row("toy", "again", "dss", "paper", architecture_of=SEARCH),
        Row("toy", "random", "random", as_long_as=SEARCH),
        Row("toy", "elsewhere", published="45.6", runnable=False),
    ],
    runs=2,
)


def test_a_study_writes_its_table_and_reuses_only_equal_runs(nodes, tmp_path, monkeypatch):
    monkeypatch.setattr(gf.datasets, "load", lambda name, data_dir: nodes)
    ran, settings = [], {"retrain_epochs": 2, "retrain_channels": 4}
    table = reproduce(TOY, tmp_path, settings=settings, announce=ran.append)
    searched, again, random = (
        gf.load(next(tmp_path.glob(f"toy-{name}-*"))) for name in ("dss", "again", "random")
    )
    assert (again.architecture, again.search_epochs) == (searched.architecture, 0)
    assert random.settings["seconds"] == searched.search_seconds + searched.choice_seconds
    assert json.loads((tmp_path / "table.json").read_text())[0]["test"] == searched.test
    assert table == (tmp_path / "table.md").read_text(encoding="utf-8")
    for text in (f"| {50 * sum(searched.test):.2f} ± ", "| 12.3 |", "| 45.6 |", "| majority |"):
        assert text in table

    assert reproduce(TOY, tmp_path, settings=settings, announce=ran.append) == table
    assert len(ran) == 3
    reproduce(TOY, tmp_path, runs=1, settings=settings, announce=ran.append)
    assert len(ran) == 6


def test_a_data_set_outside_the_study_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no rows on 'cora'"):
        reproduce(TOY, tmp_path, only=["cora"])


@pytest.mark.parametrize("name", static.STUDIES)
def test_static_rows_name_real_data_methods_and_settings(name, nodes):
    for row in STUDIES[name].rows:
        assert row.data in gf.datasets.NAMES
        if row.runnable:
            method_for(nodes, row.method).configure(row.preset, row.settings)
