"""Papers of five fields from 1990 to 2005 (Tang, Wu, Sun and Su 2012), for co-authorship."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from gnas_fast.datasets.events import sliced
from gnas_fast.datasets.source import Source, github
from gnas_fast.tasks import LinkData

_COAUTHOR = ("author", "coauthor", "author")
_WIDTH = 32
_HELD_OUT_YEARS = 2
SOURCE = Source(
    github("DandyQi/dssm", "84857de99c018b801f2520c49997dfab6d892422", "Cross-Domain_data"),
    "aminer",
    {
        "Data Mining.txt": "e26754865935e2530b2d4b35738337fa6e03e5109a628b4520df9d268cea9619",
        "Database.txt": "2183ffb5a9f22324e048e4ea071b7b2c02d9ffeb61b608a12a57eb56ccde7e15",
        "Medical Informatics.txt": (
            "4b9cdfd964a0e5b992536a625963e47c7f735c95c39f4d368fc5c45989b61465"
        ),
        "Theory.txt": "39da099961aca4a90570123fd3b6d2e6af23e21e6bc459b71324a4441f5fa08a",
        "Visualization.txt": "42df9b158f9f937ca70b9aad4b60170538bf0aabd0fe69723be39e9d6f86fca9",
    },
)


def load(data_dir: Path | None) -> LinkData:
    folder = SOURCE.fetch(data_dir)
    lines = (
        line.split("\t")
        for name in SOURCE.files
        for line in (folder / name).read_text("utf-8", "replace").split("\n")
    )
    # A few lines are damaged: they have no year in its place.
    papers = sorted(line for line in lines if len(line) >= 5 and line[3].isdigit())
    venues, venue = np.unique([line[0] for line in papers], return_inverse=True)
    year = np.unique([int(line[3]) for line in papers], return_inverse=True)[1]
    ids: dict[str, int] = {}
    teams = [
        sorted({ids.setdefault(name, len(ids)) for name in line[2].split(",") if name})
        for line in papers
    ]
    writes = [(a, paper, year[paper]) for paper, team in enumerate(teams) for a in team]
    meets = [
        (*two, year[paper]) for paper, team in enumerate(teams) for two in combinations(team, 2)
    ]
    graph = sliced(
        {"author": len(ids), "paper": len(papers), "venue": len(venues)},
        {
            ("author", "writes", "paper"): np.transpose(writes),
            ("venue", "publishes", "paper"): (venue, np.arange(len(papers)), year),
            _COAUTHOR: np.transpose(meets),
        },
    )
    x = embed_texts([line[4] for line in papers], year < len(graph) - _HELD_OUT_YEARS)
    data = LinkData(graph, _COAUTHOR, window=8, features={"paper": x}, backlog=True, name="aminer")
    data.paper_settings = {"layers": 3, "heads": 4, "relation_prototypes": 4, "epochs": 30}
    return data


def embed_texts(texts: Sequence[str], fitted_on: Any) -> Any:
    """TF-IDF, then an SVD, with zero mean and unit variance. All three see only `fitted_on`."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer, StandardScaler

    model = make_pipeline(
        TfidfVectorizer(min_df=3, stop_words="english", sublinear_tf=True, dtype=np.float32),
        TruncatedSVD(_WIDTH, random_state=0),
        Normalizer(),
        StandardScaler(),
    )
    model.fit([text for text, seen in zip(texts, fitted_on, strict=True) if seen])
    return model.transform(texts)
