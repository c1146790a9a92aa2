"""Files as people save them, and the options that describe them."""

import gzip
import os
import re
from pathlib import Path

import pandas as pd
import pytest

import gnas_fast as gf


def headed(text, header):
    return header + text[text.index("\n") :]


SAME = {
    "semicolons": lambda x: x.replace(",", ";"),
    "tabs": lambda x: x.replace(",", "\t"),
    "double colons": lambda x: x.replace(",", "::"),
    "aligned": lambda x: x.replace(" ", "T").replace(",", "   ").replace("\n", " \n "),
    "spaces after commas": lambda x: x.replace(",", ", "),
    "decimal commas": lambda x: x.replace(",", ";").replace(".", ","),
    "byte-order mark": lambda x: "\ufeff" + x,
    "CRLF": lambda x: x.replace("\n", "\r\n"),
    "blank rows": lambda x: "\n" + x.replace("\n", "\n\n  \n,,,,\n", 3) + "\n\n",
    "header's case and spaces": lambda x: headed(x, " User ,ITEM,Action , TS,Amount"),
    "header in a comment": lambda x: "# " + x,
    "header repeated": lambda x: x + x.splitlines()[0],
    "trailing separators": lambda x: x.replace("\n", ",,\n"),
    "all quoted": lambda x: re.sub(r"[^,\n]+", r'"\g<0>"', x),
    "whole numbers with a point": lambda x: re.sub(r"(?m)^(u\d+,\d+)", r"\1.0", x),
    "title": lambda x: f"Our shop\n\n{x}",
    "padded title": lambda x: f"Our shop,2024,,,\n,,,,\n{x}",
    "title of two cells": lambda x: f"Our shop,March\n{x}",
    "title of the table's width": lambda x: f"Our shop,a,b,c,d\n\n{x}",
    "comments": lambda x: "# Exported, by hand\n% 200 40 40\n" * 40 + x + "# end\n",
    "separator line": lambda x: "sep=;\n" + x.replace(",", ";"),
    "totals row": lambda x: x + "Total,,,,1234.5\n",
    "row count": lambda x: x + "(800 rows)\n",
    "currency": lambda x: re.sub(r"(?m),([\d.]+)$", lambda m: f',"${float(m[1]):,.2f}"', x),
}


@pytest.fixture(scope="module")
def clean(events, shop, content):
    return content(shop(events, weight="amount"))


@pytest.mark.parametrize("change", SAME)
def test_other_ways_to_save_give_the_clean_result(change, events, shop, content, clean):
    Path("e.csv").write_bytes(SAME[change](events.to_csv(index=False)).encode())
    assert content(shop("e.csv", weight="amount")) == clean


def test_gzip_parquet_parts_and_shuffled_rows_give_the_clean_result(events, shop, content, clean):
    Path("e.csv.gz").write_bytes(gzip.compress(events.to_csv().encode()))
    events.astype({"user": "category", "item": float}).to_parquet("e.parquet")
    events.to_parquet("parts", partition_cols=["action"])
    events[:300].to_csv("a.csv", index=False)
    shuffled, indexed = events.sample(frac=1, random_state=0), events.set_index("user")
    for source in (
        "e.csv.gz",
        Path("e.parquet"),
        "parts",
        [events[300:], "a.csv"],
        shuffled,
        indexed,
    ):
        assert content(shop(source, weight="amount")) == clean


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda x: x[x.index("\n") + 1 :].encode(), {"columns": "user,item,action,ts,amount"}),
        (lambda x: x.replace("amount", "amount,é", 1).encode("latin-1"), None),
        (lambda x: x.replace("\n", ',"5 inch\n', 2).replace("\n", ",\n").encode(), None),
    ],
)
def test_a_doubtful_file_is_refused_with_the_option_that_settles_it(
    change, options, events, shop, content, clean
):
    Path("e.csv").write_bytes(change(events.to_csv(index=False)))
    with pytest.raises(ValueError, match=f"--({'|'.join(options or ['encoding', 'quote'])})"):
        shop("e.csv", weight="amount")
    if options:
        assert content(shop("e.csv", weight="amount", **options)) == clean


def test_a_point_that_may_mark_thousands_is_refused():
    Path("e.csv").write_text("a;b;w\n1;2;950\n2;3;1.250\n")
    with pytest.raises(ValueError, match=r"'1\.250'.*--decimal"):
        gf.read("e.csv", weight="w")
    for mark, wanted in (",", 1250), (".", 1.25):
        weights = gf.read("e.csv", weight="w", decimal=mark).records.edges[0]["weight"]
        assert weights.to_pylist() == [950, wanted]


def test_a_quotation_mark_cannot_swallow_rows():
    Path("e.csv").write_text('a,b,note\n1,2,"5 inch\n3,4,x\n5,6,y\n')
    with pytest.raises(ValueError, match=r"line 2: a quotation mark.*--quote"):
        gf.read("e.csv")
    assert gf.read("e.csv", quote="none").facts()["Edges"].startswith("3 ")


@pytest.mark.parametrize("text", ["1 2\n2 3\n", "u1,i1\nu2,i2\n", "ann,bob\nbob,cy\n"])
def test_a_first_row_of_ids_is_not_taken_for_a_header(text):
    Path("e.txt").write_text(text)
    with pytest.raises(ValueError, match=r"no header.*--columns"):
        gf.read("e.txt")
    assert gf.read("e.txt", columns=["from", "to"]).facts()["Edges"].startswith("2 ")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (",1,buy,2024-03-09,5", "line 5: 'user' has no id.*--where 'user!='"),
        ("u1,1,buy,,5", "line 5: 'ts' has no time"),
        ("u1,1,,2024-03-09,5", "line 5: 'action' has no relation"),
        ("u1,1,buy,soon,5", "line 5: 'ts' holds 'soon'"),
        ("u1,1,buy,12:30,5", "line 5: 'ts' holds '12:30'"),
        ("u1,1,buy,2024-03-09,five", "line 5: 'amount' holds 'five'"),
        ("u1,1,buy,2024-03-09,-5", "line 5: 'amount' holds '-5'.*not negative"),
        ("u1,1,buy", "line 5: 'u1,1,buy' has 3 cells"),
    ],
)
def test_a_faulty_row_is_refused_with_its_line(row, message, events, shop):
    lines = events.to_csv(index=False).splitlines()
    Path("e.csv").write_text("\n".join([*lines[:2], "", " ", row, *lines[2:]]))
    with pytest.raises(ValueError, match=f"e.csv, {message}"):
        shop("e.csv", weight="amount")


def test_a_frame_s_faulty_row_is_named(events, shop):
    with pytest.raises(ValueError, match=r"row 7 \(from 0\): 'item' has no id"):
        shop(events.assign(item=events.item.mask(events.index == 7)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "usr"}, "did you mean 'user'.*'item', 'action', 'ts', 'amount'"),
        ({"evry": "1d"}, "no option 'evry'; did you mean 'every'"),
        ({"predict": "buys"}, "did you mean 'buy'"),
        ({"predict": "amount", "weight": "amount"}, "cannot also be the weight"),
        ({"predict": "action"}, "cannot also be the relation"),
        ({"predict": "amount", "predict_as": "classes"}, "'amount' has .* the limit is 100;"),
        ({"target": "user"}, "two roles"),
        ({"slices": 4}, "either every or slices"),
        ({"window": 0}, "window must be a whole number"),
        ({"time": None}, "every needs a column of times"),
        ({"where": "action=sell"}, "no row.*There are '(view|buy)'"),
        ({"where": "amount"}, "where must be like"),
        ({"features": "age"}, "none is given with `nodes`"),
        ({"relation": "amount"}, "relations, and the limit is 256"),
    ],
)
def test_mistaken_options_are_refused(options, message, events, shop):
    with pytest.raises(ValueError, match=message):
        shop(events, **options)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("e.csv", "", "is empty"),
        ("e.csv", "a,b\n", "has no rows"),
        ("e.csv", "a\nx\n", "needs a column of sources and one of targets"),
        ("e.csv.gz", "a,b\n1,2\n", "cannot be read"),
        ("e.parquet", "a,b\n1,2\n", "cannot be read"),
        ("e.xls", "PK", "save it as CSV or Parquet"),
        ("e.xlsx", "PK", "cannot be read"),
        ("e.zip", "PK", "cannot be read"),
        ("e.toml", "[[edges]\n", "not valid TOML"),
        ("e.toml", "[[edge]]\nfile = 'e.csv'", "did you mean 'edges'"),
        ("e.toml", "[[edges]]\nfile = 'e.csv'\nsorce = 'a'", "did you mean 'source'"),
    ],
)
def test_what_is_no_table_is_refused(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(ValueError, match=message):
        gf.read(name)


def test_a_filter_keeps_the_rows_that_meet_it(events, shop, content):
    kept = events[(events.amount >= 900) & (events.action == "buy")]
    assert content(shop(events, where=["amount >= 900", "action=buy|gift"])) == content(shop(kept))


def test_rows_without_an_id_can_be_left_out(events, shop, content):
    gaps = events.assign(item=events.item.mask(events.index % 5 == 0))
    gaps.to_csv("e.csv", index=False)
    assert content(shop("e.csv", where="item!=")) == content(shop(gaps.dropna()))


def test_toml_describes_several_files_relative_to_itself():
    folder = Path("in")
    folder.mkdir()
    (folder / "wrote.txt").write_text("1\t1\n2\t1\n3\t2\n")
    (folder / "cites.csv").write_text("from,to\n3,1\n2,1\n")
    (folder / "years.txt").write_bytes('1\t2001\t"Café\n2\t2002\tB\n3\t2004\tC\n'.encode("latin-1"))
    (folder / "all.toml").write_text(
        'every = "1y"\n'
        '[[edges]]\nfile = "wrote.txt"\ncolumns = ["paper", "author"]\n'
        '[[edges]]\nfile = "cites.csv"\nsource_type = "paper"\n'
        '[[nodes]]\nfile = "years.txt"\ncolumns = "paper,year"\ntime = "year"\n'
        'encoding = "latin-1"\nquote = "none"\n'
    )
    graph = gf.read("in/all.toml").data.graph
    assert graph.num_nodes == {"author": 2, "paper": 3}
    sizes = {r[1]: [part[r].edge_index.shape[1] for part in graph.slices] for r in graph.relations}
    assert sizes == {"cites": [0, 1, 0, 1], "wrote": [1, 1, 0, 1]}  # the later paper's year
    (folder / "all.toml").rename("all.toml")
    assert len(gf.read("all.toml", data_dir="in", every="2y").data.graph) == 2


@pytest.mark.parametrize(
    ("names", "types"),
    [
        ("user,item", ["user", "item"]),
        ("userId,movie_id", ["user", "movie"]),
        ("u,i", ["u", "i"]),
        ("source,target", ["node"]),
        ("from,to", ["node"]),
        ("src,dst", ["node"]),
        ("user1,user2", ["user"]),
        ("page_id,page_id", ["page"]),
        ("user_id,friend_id", ["user"]),
        ("from_account,toAccount", ["account"]),
    ],
)
def test_the_names_of_the_ends_tell_one_type_from_two(names, types):
    table = pd.DataFrame([(1, 2), (2, 3), (3, 1)], columns=names.split(","))
    assert list(gf.read(table).fitted.ids) == types
    assert list(gf.read(table, source_type="a", target_type="a").fitted.ids) == ["a"]
    assert list(gf.read(table, source_type="a", target_type="b").fitted.ids) == ["a", "b"]


@pytest.mark.parametrize(
    ("names", "ends"),
    [
        ("memo,from_account,to_account,amount", "from_account,to_account"),
        ("head,relation,tail,note", "head,tail"),
        ("date,action,customer,product", "customer,product"),
        ("id,item,user,note", "user,item"),
        ("~id,~from,~to,~label", "~from,~to"),
        ("subject,predicate,object,note", "subject,object"),
        ("note,to,memo,from", "from,to"),
        ("note,item_id,memo,user_id", "user_id,item_id"),
    ],
)
def test_the_ends_are_found_by_their_names(names, ends):
    table = pd.DataFrame([(1, 2, 3, 4), (2, 3, 4, 5)], columns=names.split(","))
    (spec,) = gf.read(table).records.description.edges
    assert f"{spec.source},{spec.target}" == ends


def test_text_ids_in_both_columns_are_one_type():
    table = pd.DataFrame({"employee": ["ann", "bob", "cy"], "manager": ["bob", "cy", "di"]})
    assert gf.read(table).data.graph.num_nodes == {"employee": 4}
    assert "taken as one type" in str(gf.read(table))


@pytest.mark.parametrize("name", ["ecomm", "mathoverflow", "dblp"])
def test_the_examples_read_the_public_files(name):

    if not (folder := os.environ.get("GNAS_FAST_DATA")):
        pytest.skip("GNAS_FAST_DATA does not name a folder with the public data sets")
    tables = gf.read(Path(__file__).parents[2] / f"examples/tables/{name}.toml", data_dir=folder)
    wanted = {
        "ecomm": "1,476 user, 34,505 item",
        "mathoverflow": "24,818 user",
        "dblp": "14,376 paper",
    }
    assert tables.facts()["Nodes"].startswith(wanted[name])
