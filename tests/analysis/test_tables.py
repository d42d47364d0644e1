import csv
import math
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed.base.errors import InputError
from testbed.runfolder import tables
from tests.damage import damaged

NAMES = st.text(string.punctuation + " aé→1", max_size=12)


@given(names=st.lists(NAMES, min_size=1, max_size=5))
def test_names_are_no_formulas_in_a_spreadsheet_and_read_back_as_they_were(tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("names")
    with tables.create(folder, tables.TELEMETRY) as writer:
        writer.add((0.5, "s1", "register", name, "0", "value", 2**100, 0.5, "") for name in names)
    with (folder / "telemetry.csv").open(encoding="utf-8", newline="") as file:
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in csv.reader(file) for cell in row)
    back = tables.read(folder, tables.TELEMETRY)
    assert back["name"].tolist() == names and back["value"].tolist() == [2**100] * len(names)


def test_control_characters_cannot_start_a_new_cell():
    assert tables.inert("\t=1\r\n=2") == "' =1  =2"


@given(text=damaged("iteration,job,start_s,end_s,duration_s\n0,main,0,4,4\n1,main,4,8,4\n"))
def test_a_damaged_table_is_read_or_refused(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("damaged")
    (folder / "iterations.csv").write_text(text, encoding="utf-8")
    try:
        columns = tables.read(folder, tables.ITERATIONS)
    except InputError as error:
        assert "iterations.csv: is damaged" in str(error)
    else:
        assert len({len(column) for column in columns.values()}) == 1


def test_a_missing_column_is_named(tmp_path):
    (tmp_path / "iterations.csv").write_text("iteration\n1\n")
    with pytest.raises(InputError, match="no column job"):
        tables.read(tmp_path, tables.ITERATIONS)


def test_columns_are_written_as_rows_are(tmp_path):
    rows = [(0, 'a,"b"', 0.1 + 0.2, math.nan, -0.0), (0, "=100%s", 1e-12, math.inf, 3.0)]
    columns = dict(zip(tables.ITERATIONS.columns, zip(*rows, strict=True), strict=True))
    tables.write(tmp_path, tables.ITERATIONS, columns)
    lines = (tmp_path / "iterations.csv").read_text().splitlines()
    assert lines[1:] == ['0,"a,""b""",0.3,,-0', "0,'=100%s,1e-12,,3"]


@pytest.mark.parametrize(
    "row", ["1.5,main,0,4,4", ",main,0,4,4", "1,main,0,4", "1,main,0,4,4,4", "1,main,x,4,4"]
)
def test_a_row_that_does_not_suit_its_columns_is_refused(tmp_path, row):
    (tmp_path / "iterations.csv").write_text(f"iteration,job,start_s,end_s,duration_s\n{row}\n")
    with pytest.raises(InputError, match="is damaged"):
        tables.read(tmp_path, tables.ITERATIONS)
