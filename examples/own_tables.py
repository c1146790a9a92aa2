"""From a CSV file of events to a saved run, its report, and the next items for each user."""

import numpy as np
import pandas as pd

import gnas_fast as gf

# A made-up shop, in which each user mostly buys from one of five shelves.
rng = np.random.default_rng(0)
user = rng.integers(100, size=3000)
shelf = np.where(rng.random(len(user)) < 0.9, user % 5, rng.integers(5, size=len(user)))
pd.DataFrame(
    {
        "customer": [f"c{number:03}" for number in user],
        "product": [f"{'ABCDE'[number]}-{rng.integers(30)}" for number in shelf],
        "when": pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(14 * 24, size=3000), "h"),
    }
).to_csv("events.csv", index=False)

shop = gf.read("events.csv", source="customer", target="product", time="when", every="1d")
print(shop)
print(gf.search(shop, time_budget="3s", out="runs/shop", overwrite=True))

best = gf.load("runs/shop").predict("events.csv", top=3)
best.to_csv("next.csv", index=False)
print(best.head(6))
print("The report is runs/shop/report.html")
