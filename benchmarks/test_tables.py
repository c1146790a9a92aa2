"""Loading a table of events, in a new process, imports included."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import csv

from gnas_fast.bench.measure import percentiles

MOST_SECONDS, MOST_BYTES = 30, 3 * 10**9  # for 10 million events
PART = 10**6
LOAD = """
import sys, time
from pathlib import Path
from gnas_fast.tables import read

shop = read(sys.argv[1], source="user", target="item", relation="action", time="ts", every="1d")
assert sum(map(len, shop.goal.layout.events.values())) == int(sys.argv[2])
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0], time.process_time())
"""


def write_events(path, events, times):
    """90 days in no order: a user for 10 events, an item for 50, and a few very popular items."""
    random = np.random.default_rng(0)

    def named(prefix, numbers):
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "-")

    with path.open("wb") as file:
        for part in range(events // PART):
            ts = pa.array(random.integers(1_700_000_000, 1_700_000_000 + 90 * 86_400, PART))
            if times == "iso":
                ts = pc.strftime(ts.cast(pa.timestamp("s")), "%Y-%m-%dT%H:%M:%SZ")
            columns = {
                "user": named("customer", random.integers(events // 10, size=PART)),
                "item": named("sku", (random.random(PART) ** 3 * events / 50).astype(int)),
                "action": pa.array(["view", "cart", "buy", "like"]).take(
                    random.choice(4, PART, p=[0.7, 0.15, 0.1, 0.05])
                ),
                "ts": ts,
            }
            options = csv.WriteOptions(include_header=not part, quoting_style="none")
            csv.write_csv(pa.table(columns), file, options)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
@pytest.mark.parametrize("events", [10**6, 10**7])
@pytest.mark.parametrize("times", ["iso", "epoch"])
def test_read_events(times, events, timer, keep, tmp_path, request, pytestconfig):
    if pytestconfig.option.device != "cpu":
        pytest.skip("timed on the CPU only")
    write_events(path := tmp_path / "events.csv", events, times)
    command, printed = [sys.executable, "-c", LOAD, path, str(events)], []
    seconds = timer(lambda: printed.extend(subprocess.check_output(command).split()), 1)
    peak, cpu = 1024 * int(printed[0]), float(printed[1])
    path.unlink()
    title = f"Import, then `gf.read` a CSV with text ids and {times} times"
    record = {"group": "growth", "case": request.node.name, "title": title, "edges": events}
    keep(record | percentiles(seconds) | {"peak_bytes": peak})
    print(f"{events:,} {times}: {seconds[0]:.1f} s ({cpu:.1f} of CPU), {peak / 1e9:.2f} GB")
    assert seconds[0] < MOST_SECONDS
    assert peak < MOST_BYTES
