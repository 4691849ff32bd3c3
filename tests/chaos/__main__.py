"""A chaos run of any seed and size. Exits 1 if a promise was broken."""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from chaos.faults import schedule
from chaos.figures import describe
from chaos.run import run

_EMISSIONS_A_ROUND = 20_000

parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--emissions", type=int, default=200_000, help="at least this many")
options = parser.parse_args()

# So that being terminated also ends the stack.
signal.signal(signal.SIGTERM, signal.default_int_handler)
folder = Path(tempfile.mkdtemp(prefix="verdictbus-chaos-"))
print(f"seed {options.seed}; if the run fails, its logs stay in {folder}", flush=True)
faults = schedule(options.seed, rounds=max(1, options.emissions // _EMISSIONS_A_ROUND))
result = run(folder, options.seed, options.emissions, faults)
print(describe(result))
if any(result.breaches):
    sys.exit(1)
shutil.rmtree(folder)
