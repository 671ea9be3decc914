import gzip
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dft.core.errors import InputError
from dft.io.tables import read_table

COLUMNS = {"formula": str, "e_form": float}
CLEAN = {"formula": ["NaN", "NaCl"], "e_form": [0.5, -2.125]}


@pytest.mark.parametrize(
    "text",
    [
        "formula,e_form\nNaN,0.5\nNaCl,-2.125",
        "formula;e_form\r\nNaN;0,5\r\nNaCl;-2,125\r\n",
        "\ufeffFORMULA\tE_FORM\nNaN\t5E-1\nNaCl\t−2.125\n",
        "sep=;\nMy phases, 2024; formula list\n;\nFormula;E form (eV/atom)\n\nNaN;0,5\n;\nNaCl;-2,125\n;\n",
        ' id , "formula" , e_form ,\n1, "NaN" ,"0,5",\n# a remark\n2, NaCl , -2.125',
        "formula    e_form\nNaN        0.5\nNaCl      -2.125\n",
        'note,formation_energy_per_atom,formula\n"two\nlines",.5,NaN\n,-2.125,NaCl\r',
        "formula,e_form\nNaN,0.5\nformula,e_form\nNaCl,-2.125",
        "formula volume (A3) e_form gap\nNaN 25 0.5 4\nNaCl 30 -2.125 0\n",
        "formula V [cubic A] Formation Energy (eV/atom) band gap\nNaN 25 0.5 4 \n NaCl\t30 -2.125 0\n",
        "formula  unit cell volume  e_form  gap\nNaN 25 0.5 4\nNaCl 30 -2.125 0\n",
        "formula e_form eV/atom note\nNaN 0.5 new\nNaCl -2.125\n",
        "# oxides\n#formula e_form\nNaN 0.5\n# KCl -1\nNaCl -2.125\n",
        "# formula e_form\n1 NaN 0.5\n2 NaCl -2.125\n",
        "id formula e_form\n#1 NaN 0.5\n# see the paper\n#2 NaCl -2.125\n",
        "id,formula,e_form\n# 1,NaN,0.5\n# first, second, third\n#2,NaCl,-2.125\n",
        "formula,e_form\nNaN,0.5\n#KCl,-1\nNaCl,-2.125\n",
        "composition,formula_pretty,e_form (eV)\nNa1 N1,NaN,0.5\nNa1 Cl1,NaCl,-2.125\n",
        "Formula and formation energy\nChemical formula,Formation Energy (eV/atom)\nNaN,0.5\nNaCl,-2.125\n",
        "formula,formation_energy,formation energy per atom [eV]\nNaN,1,0.5\nNaCl,-4.25,-2.125\n",
        "formula,e_form (meV/atom)\nNaN,500\nNaCl,-2125\n",
        "formula\tcell size\te_form\tgap\nNaN\t2 5\t0.5\t4\t\nNaCl\t3\t-2.125\t0\t\n",
        "formula,E_form / eV/atom\nNaN,0.5\nNaCl,-2.125\n",
    ],
)
def test_text_table_dialects_give_the_same_columns(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text.encode()))
    for path in tmp_path.iterdir():
        assert read_table(path, COLUMNS).drop_columns("row").to_pydict() == CLEAN


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("header", ["formula e_form", "formula,e_form", "formula\te_form"])
def test_a_header_from_savetxt_is_read(tmp_path, header, delimiter):
    np.savetxt(tmp_path / "a.txt", list(zip(*CLEAN.values(), strict=True)), "%s", delimiter, header=header)
    assert read_table(tmp_path / "a.txt", COLUMNS).drop_columns("row").to_pydict() == CLEAN


def test_a_total_energy_is_not_read_unless_its_unit_is_per_atom(tmp_path):
    (path := tmp_path / "a.csv").write_text("formula,energy (eV),gap (meV),barrier_mev\nNaCl,-7,5000,20")
    table = read_table(path, {}, {"energy": float, "gap": float, "barrier_mev": float})
    assert table.to_pydict() == {"gap": [5], "barrier_mev": [20], "row": [2]}


def write_workbook(path, **sheets):
    """Write the smallest .xlsx file that holds the rows of each sheet."""

    def format_cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    schema = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as archive:
        names = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        links = "".join(
            f'<Relationship Id="{n}" Target="worksheets/{n}.xml" Type="{schema}/worksheet"/>' for n in sheets
        )
        root = f'<Relationship Id="a" Target="xl/workbook.xml" Type="{schema}/officeDocument"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        archive.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{schema}"><sheets>{names}</sheets></workbook>'
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            cells = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            archive.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
            )


def test_the_worksheet_with_the_columns_is_read(tmp_path, capsys):
    rows = [["My phases"], [], ["id", "Formula", "e_form (eV)"], [7, "NaN", 0.5], [8, "NaCl", "-2,125"]]
    write_workbook(path := tmp_path / "a.xlsx", notes=[["formula"]], data=rows, copy=rows)
    assert read_table(path, COLUMNS, {"id": str}).to_pydict() == CLEAN | {"id": ["7", "8"], "row": [4, 5]}
    assert "the sheet 'data' only, not 'copy'" in capsys.readouterr().err
    path.write_text("formula,e_form")
    with pytest.raises(InputError, match="cannot be read"):
        read_table(path, COLUMNS)


def test_parquet_with_other_types_and_optional_columns(tmp_path):
    columns = {
        "Formula": pa.array(CLEAN["formula"]).dictionary_encode(),
        "e_form": pa.array(CLEAN["e_form"], pa.float32()),
        "gap": ["1,5", None],
        "numbers": pa.array([[11, 7], None], pa.list_(pa.uint8())),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet", COLUMNS, {"gap": float, "numbers": list, "scale": str})
    assert table.to_pydict() == CLEAN | {"gap": [1.5, None], "numbers": [[11, 7], None], "row": [1, 2]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"title\nformula,e_form\n\nNaCl,nan", "row 4: e_form is 'nan', not a finite number"),
        (b"formula,e_form\nNaCl,-inf", "row 2: e_form is '-inf'"),
        (b"formula,e_form\nNaCl,-2 eV", "row 2: e_form is '-2 eV'"),
        (b"formula,e_form\nNaCl", "row 2: no e_form"),
        (b"formula,e_form\nNaCl,-2,1", "row 2: more cells than headers"),
        (b"formula,gap\nNaCl,5", "no column e_form among the headers"),
        (b"formula,e_form (kJ/mol)\nNaCl,-411", "the column .* has the unit kj/mol"),
        (b"formula,e_form (eV/f.u.)\nNaCl,-4.2", "the column .* has the unit ev/f.u."),
        (b"formula cell size e_form gap\nNaCl 25 -2.1 5", "row 2: 4 cells under the 5 headers"),
        (b"formula size e_form gap\nKCl 25 -2 5\nNaCl    -2.1 5", "row 3: 3 cells under the 4 headers"),
        (b"id,formula,e_form\n# 1,NaCl,n/a", "row 2: e_form is 'n/a'"),
        (b"formula,e_form,e_form\nNaCl,-2,-1", "2 columns are called e_form"),
        (b'formula,e_form,note\nNaCl,-2,"open\nKCl,-2,\n', "row 2: a quotation mark is never closed"),
        (b"formula,e_form\n" + b"H" * 200_000 + b",0", "cannot be read"),
        ("formula,e_form".encode("utf-16"), "is not UTF-8 text"),
        (b"", "no column formula"),
    ],
    ids=range(16),
)
def test_csv_errors_name_the_row_and_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"a.csv: {message}"):
        read_table(tmp_path / "a.csv", COLUMNS)


def test_parquet_errors_name_the_row_and_cause(tmp_path):
    path = tmp_path / "a.parquet"
    with pytest.raises(InputError, match="no such file"):
        read_table(path, COLUMNS)
    path.write_text("formula,e_form")
    with pytest.raises(InputError, match="cannot be read"):
        read_table(path, COLUMNS)
    pq.write_table(pa.table({"formula": ["H"] * 12_000, "e_form": [0.0] * 11_999 + [float("nan")]}), path)
    with pytest.raises(InputError, match="row 12000: e_form is nan"):
        read_table(path, COLUMNS)
