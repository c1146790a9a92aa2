"""Daily new COVID-19 cases in the United States, by state and county.

Cases are from Johns Hopkins CSSE (CC BY 4.0), and neighbouring counties from the US Census Bureau.
"""

from pathlib import Path

import numpy as np
import torch

from gnas_fast.datasets.source import Source, github
from gnas_fast.graph import TemporalGraph
from gnas_fast.tasks import ForecastData

_CASES, _BORDERS = "jhu_us_confirmed_cumulative.csv", "county_adjacency.txt"
_NO_STATES = ["Diamond Princess", "Grand Princess", "Recovered"]
SOURCE = Source(
    github("dingkimberly/us-counties", "83283b4131bb967398a89e5ba610d86215d279c5", ""),
    "covid",
    {_BORDERS: "d026dac6f1bc59a4b43c88a1cfbcd1dd3c17c935bb7d5e8aefa302290d801a46"},
)


def load(data_dir: Path | None) -> ForecastData:
    if data_dir is None or not (data_dir / SOURCE.folder / _CASES).is_file():
        raise FileNotFoundError(
            f"covid cannot be downloaded: put {_CASES} and {_BORDERS} in DIR/covid, and give DIR "
            "as the data directory. The manual's page on data describes both files"
        )
    return read(data_dir / SOURCE.folder / _CASES, SOURCE.fetch(data_dir) / _BORDERS)


def read(cases: Path, borders: Path) -> ForecastData:
    import pandas as pd

    table = pd.read_csv(cases)
    table = table[~table["Province_State"].isin(_NO_STATES)]
    totals = table.iloc[:, 3:]
    states, state = np.unique(table["Province_State"].to_numpy(str), return_inverse=True)
    # A blank adds nothing to its state, which stays right when a city splits into boroughs.
    by_state = np.diff(totals.groupby(state).sum().to_numpy(np.float32)).T
    by_county = np.nan_to_num(np.diff(totals.to_numpy(np.float32))).T

    pairs = pd.read_csv(borders, sep="\t", header=None, usecols=[1, 3], encoding="latin-1").ffill()
    row_of = {code: row for row, code in enumerate(table["FIPS"])}
    near = pairs.map(row_of.get).dropna().to_numpy(np.int64).T
    county = np.arange(len(table))

    def once(ends: np.ndarray) -> torch.Tensor:
        ends = np.unique(np.sort(ends, 0), axis=1)
        return torch.from_numpy(ends[:, ends[0] != ends[1]])

    edges = {
        ("county", "in", "state"): torch.from_numpy(np.stack([county, state])),
        ("county", "near", "county"): once(near),
        ("state", "near", "state"): once(state[near]),
    }
    graph = TemporalGraph({"county": len(county), "state": len(states)}, [edges])
    features = {"county": by_county[:, :, None]}
    return ForecastData(graph, "state", by_state, window=7, features=features, name="covid")
