"""A long fault run, or the checkers again on the report of one. Exits non-zero on any violation."""

import argparse
import json
import secrets
import sys
import tempfile
from pathlib import Path

from tests.faults import checkers, driver, figures

parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
parser.add_argument("--store", choices=["postgres", "sqlite"], default="postgres")
parser.add_argument("--turns", type=int, default=5000)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
parser.add_argument("--only", nargs="+", default=(), metavar="FAULT", help="such as failover or kill:engine")
parser.add_argument("--check", type=Path, metavar="REPORT", help="run nothing, and check this report.json")
options = parser.parse_args()
try:
    driver.kinds_of_fault(options.store, options.only)
except ValueError as error:
    parser.error(str(error))

if options.check:
    report = json.loads(options.check.read_text())
else:
    folder = Path(tempfile.mkdtemp(prefix="faults-"))
    print(f"Seed {options.seed}. The report and the logs go to {folder}", flush=True)
    report = driver.run(
        *(folder, options.store, options.seed, options.turns, options.faults, options.only),
        progress=lambda turns, faults: print(f"{turns} turns, {faults} faults", flush=True),
    )

for name, value in figures.figures(report).items():
    print(f"{name}: {value}")
found = checkers.violations(report) | {"too little traffic": figures.too_little(report)}
for name, violations in found.items():
    print(f"{name}: {len(violations) or 'none'}", *(f"  {each}" for each in violations[:10]), sep="\n")
sys.exit(any(found.values()))
