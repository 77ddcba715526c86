"""Run the benchmarks and print a Markdown table: `python benchmarks/run.py [MODULE[.FUNCTION] ...]`."""

import importlib
import sys
from pathlib import Path


def main(wanted):
    modules = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    print("| work | Bellmesh | beside | ratio | target |\n| --- | --- | --- | --- | --- |", flush=True)
    for name in wanted or modules:
        module, _, only = name.partition(".")
        for function, benchmark in vars(importlib.import_module(f"bench_{module}")).items():
            if function.startswith("time_") and only in ("", function.removeprefix("time_")):
                benchmark()


if __name__ == "__main__":
    main(sys.argv[1:])
