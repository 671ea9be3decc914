import time

from screening.cli.output import print_rows


def test_columns_are_aligned_and_a_row_is_one_line(capsys):
    print_rows(
        [
            {"name": "a\nb", "value": 0.12345, "phases": {"Li": 0.5, "O2": 0.5}},
            {"name": "100%s", "value": None},
        ]
    )
    assert capsys.readouterr().out == "name   value  phases\na b    0.123  0.50 Li + 0.50 O2\n100%s\n"


def test_a_table_takes_about_as_long_as_json(capsys):
    rows = [
        {"formula": "Li2O", "e_form": n / 7, "decomposition": {"Li": n / 9, "O2": 0.5}} for n in range(20_000)
    ]

    def measure_cpu_time(as_json):
        start = time.process_time()
        print_rows(rows, as_json=as_json)
        return time.process_time() - start

    table_time, json_time = (min(measure_cpu_time(as_json) for _ in range(3)) for as_json in (False, True))
    assert table_time < 3 * json_time
