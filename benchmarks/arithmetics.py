"""The engine's time in each dtype and arithmetic, over its time in float32, on the common kernels."""

import argparse

from engine import ENGINES, measure, print_table, with_summary
from workloads import SUITES

FORMS = [
    ("bfloat16", "native"),
    ("float16", "native"),
    ("float32", "wide"),
    ("bfloat16", "wide"),
    ("float32", "fpsan"),
    ("bfloat16", "fpsan"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=["small", "large"], default="large")
    size = parser.parse_args().size
    for contender in ENGINES:
        times = {
            form: {name: measure(contender, name, size, *form, 0.3).median_s for name in SUITES["common"]}
            for form in [("float32", "native"), *FORMS]
        }
        plain = times.pop(("float32", "native"))
        ratios = {" ".join(form): with_summary({x: times[form][x] / plain[x] for x in plain}) for form in FORMS}
        print_table(f"{contender}, over float32", ratios, ".2f")


if __name__ == "__main__":
    main()
