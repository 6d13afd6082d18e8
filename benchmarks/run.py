"""Print the tables of docs/benchmarks.md: python benchmarks/run.py [job ...]. Run nothing else meanwhile."""

import sys
import warnings

import accelerator
import against_peers
import at_scale
import every_path
import evidence
import intervals
import matplotlib
import on_real_data
import programs
import tables
import variational

matplotlib.use("agg")
warnings.simplefilter("ignore")
for table in (
    against_peers,
    tables,
    variational,
    evidence,
    programs,
    on_real_data,
    intervals,
    at_scale,
    every_path,
    accelerator,
):
    jobs = [job for job in table.JOBS if job.__name__ in sys.argv[1:] or len(sys.argv) == 1]
    if jobs:
        print(f"\n| {' | '.join(table.HEADER)} |\n{'|---' * len(table.HEADER)}|")
    for job in jobs:
        try:
            for row in job():
                print(f"| {' | '.join(row)} |", flush=True)
        except (OSError, RuntimeError) as error:
            print(f"{job.__name__} was not run: {error}", file=sys.stderr)
