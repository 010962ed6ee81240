"""Names in a vocabulary file stay as they were written."""

import csv

import pytest

from objectsplat_ros.errors import UserError
from objectsplat_ros.objectgs.vocabulary import read_names

NAMES = ["screw, M4", "bin #2", "#2 pencil", "C# manual", 'pipe 6"', '"wet" sign', "nut; brass"]


def test_punctuation_belongs_to_the_name_and_comments_do_not(tmp_path):
    lines = ["#parts", *NAMES[:-1], "  # more, of them", f"{NAMES[-1]}  # from the lathe", "#"]
    (tmp_path / "names").write_text("\n".join(lines))
    assert read_names(tmp_path / "names") == NAMES


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("rows", [[[name, ""] for name in NAMES], [NAMES]], ids=["column", "row"])
def test_a_spreadsheets_column_or_row_gives_the_same_names(tmp_path, rows, delimiter):
    quoting = csv.QUOTE_ALL if len(rows) == 1 else csv.QUOTE_MINIMAL
    with (tmp_path / "names").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert read_names(tmp_path / "names") == NAMES


@pytest.mark.parametrize("row", ["bin\t2", '"bin","2"'])
def test_a_table_is_refused_with_its_line(tmp_path, row):
    (tmp_path / "names").write_text(f"mug\n{row}\n")
    with pytest.raises(UserError, match="line 2, has several columns"):
        read_names(tmp_path / "names")
