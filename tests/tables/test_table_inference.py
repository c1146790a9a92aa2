"""The reader infers a format or a role only where the data leaves one reading."""

import bz2
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import gnas_fast as gf
from gnas_fast.tables import output
from gnas_fast.tables.newer import extended

NODE_IDS = np.arange(40)
RING = pd.DataFrame({"from": NODE_IDS, "to": np.roll(NODE_IDS, 1)})
SHUFFLED_IDS = np.random.default_rng(0).permutation(40)


def make_nodes(**columns):
    return pd.DataFrame({"id": NODE_IDS, **columns})


def get_ids(tables):
    return {name: sorted(ids.to_pylist()) for name, ids in tables.fitted.ids.items()}


def write_zip(frame, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("export/e.csv", frame.to_csv(index=False))
        archive.writestr("__MACOSX/export/._e.csv", "metadata")


def write_workbook(frame, path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame([["Our shop"]]).to_excel(writer, header=False, index=False)
        frame.to_excel(writer, startrow=2, index=False)
        pd.DataFrame([["A remark"]]).to_excel(
            writer, sheet_name="Read me", header=False, index=False
        )


def encode_csv(frame, encoding="utf-8"):
    return frame.to_csv(index=False).encode(encoding)


WRITERS = {
    "utf16.csv": lambda frame, path: path.write_bytes(encode_csv(frame, "utf-16")),
    "utf16le.csv": lambda frame, path: path.write_bytes(encode_csv(frame, "utf-16-le")),
    "E.CSV.GZ": lambda frame, path: path.write_bytes(gzip.compress(encode_csv(frame))),
    "e.csv.bz2": lambda frame, path: path.write_bytes(bz2.compress(encode_csv(frame))),
    "e[1].csv.xz": lambda frame, path: path.write_bytes(lzma.compress(encode_csv(frame))),
    "e.zip": write_zip,
    "e.xlsx": write_workbook,
    "e.feather": pd.DataFrame.to_feather,
    "e.jsonl.gz": lambda x, path: x.assign(user=x.user + " ").to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_file_format_gives_the_clean_result(name, events, shop, content):
    WRITERS[name](events, Path(name))
    assert content(shop(name, weight="amount")) == content(shop(events, weight="amount"))


def test_containers_with_several_tables_are_refused(events, shop):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter("e.xlsx") as writer:
        events[:90].to_excel(writer, sheet_name="early", index=False)
        events[90:200].to_excel(writer, sheet_name="late", index=False)
    with pytest.raises(ValueError, match=r"\['early', 'late'\].*--sheet"):
        shop("e.xlsx")
    assert shop("e.xlsx", sheet="late").facts()["Edges"].startswith("110 ")
    with zipfile.ZipFile("e.zip", "w") as archive:
        archive.writestr("a.csv", "")
        archive.writestr("b.csv", "")
    with pytest.raises(ValueError, match="must contain one unencrypted file"):
        shop("e.zip")


def test_a_delta_lake_directory_is_refused(events):
    Path("delta/_delta_log").mkdir(parents=True)
    events.to_parquet("delta/part-0.parquet")
    with pytest.raises(ValueError, match=r"Delta Lake.*deleted rows"):
        gf.read("delta")


def test_a_quoted_cell_may_contain_a_line_that_resembles_a_row():
    Path("e.csv").write_text('from,to,note\n1,2,"1 Main St\nTown, IL, US"\n3,4,x\n')
    assert get_ids(gf.read("e.csv")) == {"node": ["1", "2", "3", "4"]}


def test_comments_above_a_headerless_file_are_skipped_and_counted():
    Path("e.txt").write_text("% sym unweighted\n% 200 40 40\n1 2 1 7\n2 3 1 8\n")
    tables = gf.read("e.txt", columns="from,to")
    assert get_ids(tables) == {"node": ["1", "2", "3"]}
    assert "2 title, comment or totals lines" in tables.data.notes[0]
    Path("e.txt").write_text("# Directed graph\n# Nodes: 3\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n")
    assert get_ids(gf.read("e.txt")) == {"node": ["1", "2", "3"]}


@pytest.mark.parametrize(
    "text", ["%%Matrix Market x\n%200 40\n{}", "#Exported today\n{}", "{0}# part\n{0}", "a b\n{}"]
)
def test_no_comment_or_replaced_header_becomes_an_edge(text):
    Path("e.txt").write_text(text.format(RING.to_csv(sep=" ", index=False, header=False)))
    assert get_ids(gf.read("e.txt", columns="from,to")) == get_ids(gf.read(RING))


@pytest.mark.parametrize(
    "text",
    [
        "#from,to\n1,2\n3,4\n",
        "#,from,to\n0,1,2\n1,3,4\n",
        "# from,to\nann,bob\ncy,di\n",
        "# Exported, today\nfrom,to\nann,bob\ncy,di\n",
        "# Exported,today\nfrom,to\n1,2\n3,4\n",
    ],
)
def test_a_header_is_told_from_a_comment(text):
    Path("e.csv").write_text(text)
    assert gf.read("e.csv").facts()["Nodes"] == "4 node"


def test_data_rows_are_not_taken_for_comments_titles_or_totals():
    Path("e.csv").write_text("#ai,ann,\n#ml,bob,x\nTotal,cy,y\nTotal,di,z\n")
    assert gf.read("e.csv", columns="tag,user").facts()["Edges"].startswith("4 ")


@pytest.mark.parametrize(
    "header", ["resultId,raceId,driverId", "order,customer,product", "src_a,dst_a,src_b,dst_b"]
)
def test_position_does_not_select_the_endpoints(header):
    names = header.split(",")
    table = pd.DataFrame(dict.fromkeys(names, NODE_IDS % 7) | {names[0]: NODE_IDS})
    with pytest.raises(ValueError, match=r"ambiguous.*--source"):
        gf.read(table)


@pytest.mark.parametrize("names", [["buyer", "seller"], ["airport", "connection"]])
def test_columns_over_the_same_integers_need_their_types(names):
    table = RING.set_axis(names, axis=1)
    with pytest.raises(ValueError, match=r"one node type or two.*--source-type"):
        gf.read(table)
    assert gf.read(table, source_type="a", target_type="a").data.graph.num_nodes == {"a": 40}


@pytest.mark.parametrize("marker", ["NULL", "\\N", "NaN", "NA", "None"])
def test_a_missing_value_marker_is_no_node(marker, events, shop, content):
    mask = events.index % 5 == 0
    events.assign(item=events.item.astype(str).mask(mask, marker)).to_csv("e.csv", index=False)
    with pytest.raises(ValueError, match=r"line 2 and 159 more: 'item' has no id.*--literal"):
        shop("e.csv")
    tables = shop("e.csv", where="item!=")
    assert content(tables) == content(shop(events[~mask]))
    assert "160 rows do not meet item!=" in tables.data.notes[0]
    assert marker in get_ids(shop("e.csv", literal=[marker]))["item"]
    with pytest.raises(ValueError, match="'item' has no id"):
        extended(shop(events).records, "e.csv", {})


def test_codes_that_resemble_markers_stay_ids():
    routes = pd.DataFrame({"from": ["NAN", "SYD", "NA"], "to": ["SYD", "AKL", "NAN"]})
    tables = gf.read(routes)
    assert get_ids(tables) == {"node": ["AKL", "NA", "NAN", "SYD"]}
    newer = pd.DataFrame({"from": ["NAN"], "to": ["X1"]})
    assert len(extended(tables.records, newer, {}).edges[0]) == 4


def test_ids_in_exponent_notation_are_expanded_or_refused():
    np.savetxt("e.txt", [[1, 100_000], [100_000, 7]])
    assert get_ids(gf.read("e.txt", columns="from,to")) == {"node": ["1", "100000", "7"]}
    Path("e.csv").write_text("from,to\n1,2\n3,1.23457E+15\n")
    with pytest.raises(ValueError, match=r"line 3: 'to' holds '1.23457E\+15'.*rounded"):
        gf.read("e.csv")


def test_an_empty_endpoint_option_is_inferred():
    assert gf.read(RING, source="", target="to").data.graph.num_nodes == {"node": 40}


def test_ids_with_commas_are_not_split():
    ids = ["1,234", "1", "234", "Paris, Texas", "Paris", "Texas"]
    assert get_ids(gf.read(pd.DataFrame({"from": ids, "to": ids[::-1]}))) == {"node": sorted(ids)}
    lists = pd.DataFrame({"from": ["a", "b"], "to": [["Paris, Texas", "b"], ["a"]]})
    assert get_ids(gf.read(lists)) == {"node": ["Paris, Texas", "a", "b"]}


def test_na_is_a_class_among_codes_and_unknown_labels_can_be_named():
    def read_classes(labels, **options):
        make_nodes(y=labels * 10).to_csv("n.csv", index=False)
        tables = gf.read(RING, nodes="n.csv", predict="y", **options)
        return sorted(tables.goal.balance), " ".join(tables.data.notes)

    assert read_classes(["NA", "EU", "APAC", "EU"])[0] == ["APAC", "EU", "NA"]
    assert read_classes(["NA", "EU", "APAC", "EU"], missing="NA")[0] == ["APAC", "EU"]
    assert read_classes(["NA", "TRUE", "FALSE", "TRUE"])[0] == ["FALSE", "TRUE"]
    assert "10 cells 'NA' in 'y' are unknown" in read_classes(["NA", "a", "b", "a"])[1]
    assert read_classes(["NA", "a", "b", "a"], literal="NA")[0] == ["NA", "a", "b"]
    assert read_classes(["unknown", "1", "2", "1"], missing="unknown")[0] == ["1", "2"]


@pytest.mark.parametrize("template", ["{}, -0.25, 1.5", "[{} -0.25  1.5]", "{};-0.25;1.5"])
def test_numbers_in_one_cell_are_a_vector(template):
    table = make_nodes(y=NODE_IDS % 2, v=[template.format(x / 2) for x in NODE_IDS])
    expected = [[x / 2, -0.25, 1.5] for x in NODE_IDS]
    assert gf.read(RING, nodes=table, predict="y").data.x.tolist() == expected


def test_a_named_list_column_may_be_separated_by_spaces():
    table = make_nodes(y=NODE_IDS % 2, genres=["Jazz Folk", "Folk", "Rock Jazz", "Rock"] * 10)
    x = gf.read(RING, nodes=table, predict="y", lists="genres").data.x
    assert x[:2].tolist() == [[1, 1, 0], [1, 0, 0]]


def test_booleans_are_the_same_feature_in_a_file_and_a_frame():
    table = make_nodes(y=NODE_IDS % 2, active=NODE_IDS % 3 == 0)
    table.to_csv("n.csv", index=False)
    from_file, from_frame = (gf.read(RING, nodes=x, predict="y").data.x for x in ("n.csv", table))
    assert torch.equal(from_file, from_frame)


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(40, name="node"), pd.RangeIndex(40), pd.Index(SHUFFLED_IDS)]
)
def test_a_pandas_index_can_hold_the_node_ids(index):
    table = pd.DataFrame({"degree": index % 5, "y": index % 3}, index)
    table.to_parquet("n.parquet")
    for source in (table, "n.parquet"):
        assert gf.read(RING, nodes=source, predict="y").data.y.tolist() == [*NODE_IDS % 3]


def test_the_id_column_must_match_the_edges_best():
    table = pd.DataFrame({"id": NODE_IDS * 9, "y": NODE_IDS % 2, "new_id": SHUFFLED_IDS})
    with pytest.raises(ValueError, match=r"'id' matches 5, 'new_id' matches 40.*--id"):
        gf.read(RING, nodes=table, predict="y")
    tables = gf.read(RING, nodes=table.rename(columns={"id": "account"}), predict="y")
    assert tables.records.description.nodes[0].id == "new_id"


def test_the_advice_for_a_headerless_node_file_works(run):
    RING.to_csv("e.csv", index=False)
    make_nodes(y=NODE_IDS % 2).to_csv("n.csv", index=False, header=False)
    assert "--node-columns" in run("inspect e.csv --nodes n.csv --predict y")[0]
    assert run("inspect e.csv --nodes n.csv --predict y --node-columns id,y")[0] == 0


def test_an_unrelated_name_gets_no_spelling_suggestion():
    with pytest.raises(ValueError, match=r"no setting 'metric'; it has .*epochs"):
        gf.search(gf.read(RING), metric="auc")
    with pytest.raises(ValueError, match="'sage'; a name is attention-aggregation-activation"):
        gf.nn.FusedConv(4, 4, "sage")


def test_a_filter_ignores_letter_case_except_in_ids(events, shop, content):
    mixed = events.assign(
        action=events.action.mask(events.index % 3 == 0, events.action.str.title())
    )
    assert content(shop(mixed, where="action=buy")) == content(shop(events, where="action=buy"))
    users = pd.DataFrame({"from": ["Bob", "bob"], "to": "ann"})
    assert get_ids(gf.read(users, where="from=bob")) == {"node": ["ann", "bob"]}


class ArrowFrame:
    """Exports the types that Polars does: string views, also inside dictionaries."""

    def __init__(self, frame):
        table, self.columns = pa.table(frame), list(frame)
        for index, field in enumerate(table.schema):
            if pa.types.is_large_string(field.type) or pa.types.is_string(field.type):
                column = table[index].combine_chunks().cast(pa.string_view())
                column = column.dictionary_encode() if field.name == "action" else column
                table = table.set_column(index, field.name, column)
        self.__arrow_c_stream__ = table.__arrow_c_stream__


def test_arrow_frames_and_intervals_are_read_as_pandas_frames_are(
    events, users, shop, content, brief
):
    options = {"where": "action=buy"}
    tables = shop(ArrowFrame(events), nodes=ArrowFrame(users), **options)
    assert content(tables) == content(shop(events, nodes=users, **options))
    pairs = events[["item", "user"]][:3]
    assert brief(tables).predict(pairs=ArrowFrame(pairs)).user.tolist() == pairs.user.tolist()
    binned = users[["user"]].assign(age=pd.cut(users.age, 3))
    binned.astype(str).to_parquet("n.parquet")
    assert content(shop(events, nodes=binned)) == content(shop(events, nodes="n.parquet"))


def test_lists_of_dictionary_encoded_views_are_read():
    items = pa.array(["p", "q", "p"] * 20, pa.string_view()).dictionary_encode()
    lists = pa.LargeListArray.from_arrays(np.cumsum([0, *[2, 1] * 20]), items)
    table = pa.table({"id": NODE_IDS, "y": NODE_IDS % 2, "tags": lists})
    assert gf.read(RING, nodes=table, predict="y").data.x[:2].tolist() == [[1, 1], [1, 0]]


def test_unsupported_layouts_are_named():
    rows = [" ".join(map(str, range(user, user + 2 + user % 9))) for user in range(30)]
    Path("e.txt").write_text("\n".join(rows))
    for options in ({}, {"columns": "user,item"}):
        with pytest.raises(ValueError, match="adjacency list"):
            gf.read("e.txt", **options)
    wide = pd.DataFrame(np.ones((9, 40))).assign(day=range(9))
    wide.to_csv("n.csv", index=False)
    for source in (wide, "n.csv"):
        with pytest.raises(ValueError, match=r"wide format.*melt"):
            gf.read(RING, nodes=source, time="day")


@pytest.mark.parametrize("text", ["a\r=1+1", "a\n=1+1", "a;=1+1", "a\t@A1"])
def test_an_id_cannot_start_another_cell_of_the_output(text):
    written = output.as_csv(pd.DataFrame({"id": [text], "score": 0.5}))
    assert f'"{text}"'.encode() in written
    assert pd.read_csv(io.BytesIO(written)).to_numpy().tolist() == [[text, 0.5]]
