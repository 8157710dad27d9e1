"""python -m benches [NAME ...] [--trace FOLDER] [--only TEXT] [--scale X] [--cpu]"""

import argparse
import importlib
import pkgutil
from contextlib import closing
from pathlib import Path

from benches.harness import SETTINGS, Bench
from tests.cluster import running


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name != "__main__"]
    modules = {name: importlib.import_module(f"benches.{name}") for name in names}
    benches = {name: module for name, module in modules.items() if hasattr(module, "run")}
    parser = argparse.ArgumentParser(description="Runs benchmarks against a throw-away server.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(benches)}")
    parser.add_argument("--trace", type=Path, help="a trace's folder, for the benchmarks that replay one")
    parser.add_argument("--only", default="", help="run only the parts whose name holds this text")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--cpu", action="store_true", help="measure the backend's CPU time, for a busy machine")
    options = parser.parse_args()
    if unknown := set(options.names) - set(benches):
        parser.error(f"no such benchmark: {', '.join(unknown)}")

    # With no name given, a trace picks the benchmarks that need one, and no trace the others.
    usual = [name for name, module in benches.items() if getattr(module, "NEEDS_TRACE", False) == bool(options.trace)]
    for name in options.names or usual:
        if getattr(benches[name], "NEEDS_TRACE", False) and not options.trace:
            parser.error(f"{name} needs --trace")
        print(f"\n== {name}", flush=True)
        with running(SETTINGS) as cluster, closing(cluster.connect()) as db:
            db.run("create extension pg_freshness")
            benches[name].run(Bench(db, options.trace, options.only, options.scale, options.cpu))


main()
