"""What a report costs as the tensor grows, for the worst case: noise, of which half is wrong.

python benchmarks/reports.py
"""

import json
import time

import numpy as np

from kassay.judge.heat import heat_map
from kassay.render.html.page import page
from kassay.render.json_file import as_json
from kassay.results import Finding, Result, Verdict


def main() -> None:
    print("elements      heat map     page   HTML      JSON")
    for side in (32, 1024, 4096):
        errors = np.random.default_rng(0).lognormal(size=(side, side))
        wrong = errors > 1
        started = time.process_time()
        heat = heat_map("output", errors, wrong, "yardsticks")
        mapped = time.process_time()
        finding = Finding(kind="wrong-values", verdict=Verdict.WRONG, message="", heat_map=heat)
        result = Result(operator="noise", platform=None, seed=0, findings=(finding,))
        html, ended = page([result]).encode(), time.process_time()
        times = f"{1000 * (mapped - started):7.0f} ms {1000 * (ended - mapped):5.0f} ms"
        print(
            f"{errors.size:10,}  {times} {len(html) / 1000:4.0f} kB {len(json.dumps(as_json(result))) / 1000:6.0f} kB"
        )


if __name__ == "__main__":
    main()
