"""A mock of the licensed program: `fake_vasp.py PLAN` executes the plan's next action.

PLAN is a JSON list, whose last action repeats. Each call and its inputs are appended to PLAN.calls.

    {"play": DIR, "suffix": ".relax1"}      unpack the outputs of a genuine run
    {"log": TEXT, "status": 1}              print this and end
    {"hang": true, "stretch": 1.01}         take one ionic step, start a child and never end
    {"fill": true}                          write until the disk is full
    {"stretch": 1.01, "shift": 0.2, "energy": -3.0, "after": FILE}   finish (once FILE exists)
"""

import gzip
import json
import os
import subprocess
import sys
import time
from pathlib import Path

OUTPUTS = ("vasprun.xml", "OUTCAR", "CONTCAR", "OSZICAR")


def replay_outputs(directory, suffix):
    for name in (*OUTPUTS, "vasp.out"):
        if (file := Path(directory, f"{name}{suffix}.gz")).exists():
            data = gzip.decompress(file.read_bytes())
            sys.stdout.buffer.write(data) if name == "vasp.out" else Path(name).write_bytes(data)


def take_step(action):
    lines = Path("POSCAR").read_text().splitlines()
    symbols, counts = lines[5].split(), [int(count) for count in lines[6].split()]
    lattice = [[float(x) * action.get("stretch", 1) for x in line.split()] for line in lines[2:5]]
    coords = [[float(x) for x in line.split()[:3]] for line in lines[8 : 8 + sum(counts)]]
    coords[0][0] += action.get("shift", 0)
    rows = [" ".join(map(str, row)) for row in lattice + coords]
    Path("CONTCAR").write_text("\n".join([*lines[:2], *rows[:3], *lines[5:8], *rows[3:], ""]))
    return symbols, counts, rows


def write_vasprun(incar, symbols, counts, rows, energy):
    def varray(name, rows):
        return f'<varray name="{name}">{"".join(f"<v>{row}</v>" for row in rows)}</varray>'

    titles = [line.strip() for line in Path("POTCAR").read_text().splitlines() if line.startswith(" PAW")]
    types = "".join(
        f"<rc><c>{count}</c><c>{symbol}</c><c>1</c><c>1</c><c>{title}</c></rc>"
        for count, symbol, title in zip(counts, symbols, titles, strict=True)
    )
    tags = "".join(f'<i name="{tag}">{value}</i>' for tag, value in incar.items())
    energies = f'<energy><i name="e_fr_energy">{energy}</i><i name="e_0_energy">{energy}</i></energy>'
    divisions = Path("KPOINTS").read_text().splitlines()[3]
    mesh = f'<generation><v name="divisions">{divisions}</v></generation>'
    bands = "<set><set><r>-1.0 1.0</r><r>1.5 0.0</r></set></set>" * 2
    Path("vasprun.xml").write_text(
        f"<modeling><incar>{tags}</incar><kpoints>{mesh}{varray('weights', ['1'])}</kpoints>"
        f'<atominfo><array name="atomtypes"><set>{types}</set></array></atominfo>'
        f"<calculation><scstep>{energies}</scstep>{varray('forces', ['0 0 0'] * sum(counts))}{energies}"
        f"<eigenvalues><array><set>{bands}</set></array></eigenvalues></calculation>"
        f'<structure name="finalpos"><crystal>{varray("basis", rows[:3])}</crystal>'
        f"{varray('positions', rows[3:])}</structure></modeling>\n"
    )


def main(plan):
    calls = Path(f"{plan}.calls")
    actions = json.loads(Path(plan).read_text())
    action = actions[min(len(calls.read_text().splitlines()) if calls.exists() else 0, len(actions) - 1)]
    incar = dict(line.split(" = ") for line in Path("INCAR").read_text().splitlines() if line)
    call = {"incar": incar, "poscar": Path("POSCAR").read_text(), "pids": [os.getpid()]}
    if "stretch" in action or action.keys().isdisjoint({"play", "log", "hang", "fill"}):
        step = take_step({} if incar["NSW"] == "0" else action)
    if "hang" in action:
        call["pids"].append(subprocess.Popen(["sleep", "600"]).pid)
    with calls.open("a") as file:
        file.write(json.dumps(call) + "\n")
    if "play" in action:
        replay_outputs(action["play"], action.get("suffix", ""))
    elif "log" in action:
        print(action["log"])
    elif "hang" in action:
        time.sleep(600)
    elif "fill" in action:
        with Path("WAVECAR").open("wb") as file:
            while True:
                file.write(bytes(1 << 16))
    else:
        while "after" in action and not Path(action["after"]).exists():
            time.sleep(0.05)
        Path("OUTCAR").unlink(missing_ok=True)  # VASP overwrites that of an earlier attempt
        write_vasprun(incar, *step, action.get("energy", -3.0) * sum(step[1]))
    return action.get("status", 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
