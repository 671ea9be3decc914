#!/bin/sh
# Run this directory's job without hullscan, as in: sh run.sh srun vasp_std
# Each step has its own INCAR, and starts from the structure and the moments that the step before ended with.
# After an interruption, run it again. Unlike a worker, it corrects no errors.
set -eu
: "${1:?give the command that starts VASP}"
previous=
for step in relax1 relax2 static; do
    [ -f "INCAR.$step" ] || continue
    if [ ! -f "vasprun.xml.$step" ]; then
        cp "INCAR.$step" INCAR
        [ ! -s CONTCAR ] || cp CONTCAR POSCAR
        moments=$([ -z "$previous" ] || awk '/magnetization \(x\)/ { found = 1; list = "" } /^tot / { found = 0 }
            found && $1 ~ /^[0-9]+$/ { list = list " " $NF } END { print list }' "OUTCAR.$previous")
        [ -z "$moments" ] || { grep -v '^MAGMOM' "INCAR.$step"; echo "MAGMOM =$moments"; } > INCAR
        "$@"
        grep -q '</modeling>' vasprun.xml || { echo "VASP did not finish the step $step" >&2; exit 1; }
        [ -f OUTCAR ] || : > OUTCAR
        cp CONTCAR "CONTCAR.$step"
        mv OUTCAR "OUTCAR.$step"
        mv vasprun.xml "vasprun.xml.$step"
    fi
    previous=$step
done
