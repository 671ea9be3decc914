import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dft.calculators.replay import Replay
from dft.core.crystal import Crystal
from dft.core.errors import CalculationError, InputError

SITES = ["A", "B", "X1 X2 X3"]


@pytest.fixture
def table(tmp_path):
    file = tmp_path / "results.csv"
    file.write_text("A,B,X1,X2,X3,heat\nK,Mg,H,F,F,-2\nMg,K,F,F,H,-1\nK,Mg,F,H,F,-2.5\nNa,Mg,F,F,H,\n")
    return file


def test_site_order_matters_except_among_equivalent_sites(table, perovskite, tmp_path):
    replay = Replay(table=table, column="heat", sites=SITES)
    assert replay.calculate(perovskite("K Mg F H"), tmp_path).e_form == -2.5
    assert replay.calculate(perovskite("Mg K F H"), tmp_path).e_form == -1
    for absent in ("K Mg H F", "Na Mg F H"):
        with pytest.raises(CalculationError, match="has no heat"):
            replay.calculate(perovskite(absent), tmp_path)


def test_matching_ignores_volume_and_site_order(perovskite, tmp_path):
    rows = [perovskite(c_over_a=ratio).to_row() | {"e_form": -ratio} for ratio in (0.9, 1.1)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "cells.parquet")
    replay = Replay(table=tmp_path / "cells.parquet")
    cell = perovskite(c_over_a=0.9, a=5)
    shuffled = Crystal(cell.lattice, cell.numbers[::-1], cell.frac_coords[::-1] + np.array([1, 0, -1]) - 1e-7)
    assert replay.calculate(shuffled, tmp_path).e_form == -0.9
    with pytest.raises(CalculationError):
        replay.calculate(perovskite("Mg K F H", 0.9), tmp_path)


def test_identity_depends_on_the_contents_not_the_path(table, tmp_path):
    copy = tmp_path / "copy.csv"
    copy.write_text(table.read_text())
    first = Replay(table=table)
    assert (Replay(table=copy).identity(), Replay(table=copy).scale) == (first.identity(), first.scale)
    copy.write_text(table.read_text() + "K,Ca,F,F,H,-3\n")
    assert Replay(table=copy).identity() != first.identity()


def test_check_reports_the_invalid_file_column_or_row(table, tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv"):
        Replay(table=tmp_path / "absent.csv").check([])
    with pytest.raises(InputError, match="no column e_form"):
        Replay(table=table, sites=SITES).check([])
    table.write_text("A,B,X1,X2,X3,heat\nK,Mq,H,F,F,-2\n")
    with pytest.raises(InputError, match="row 2: unknown element 'Mq'"):
        Replay(table=table, column="heat", sites=SITES).check([])
