"""Runs one case for `measuring.run_case`, and prints its result."""

import importlib
import json
import sys

if __name__ == "__main__":
    module, function = sys.argv[1].split(".")
    case = getattr(importlib.import_module(f"tests.benchmarks.{module}"), function)
    print(json.dumps(case(**json.loads(sys.argv[2]))))
