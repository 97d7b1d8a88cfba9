"""Judge every file that has no standing result, and write each result as it comes."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from kassay.errors import UsageError
from kassay.timing.tally import Tally
from kassay.workflows.check.versions import versions
from kassay.workflows.sweep.cluster import LOST, RayPool
from kassay.workflows.sweep.finding import Item, digest
from kassay.workflows.sweep.judging import Terms
from kassay.workflows.sweep.ledger import Ledger, Record
from kassay.workflows.sweep.pools import LocalPool, Pool


def sweep(
    items: Sequence[Item],
    output: Path,
    terms: Terms,
    *,
    jobs: int | None = None,
    ray: str | None = None,
    progress: Callable[[str], object] = str,
) -> Tally:
    """`ray` is the address of a cluster."""
    if jobs is not None and jobs < 1:
        raise UsageError(f"--jobs must be 1 or more, not {jobs}.")
    if output.suffix in (".py", ".json"):
        raise UsageError(f"--output {output} could be taken for a file to judge. Give a name that ends in .jsonl.")
    progress("Importing torch" if ray is None else "Joining the cluster")
    with Ledger(output) as ledger, closing(_open_pool(terms, jobs, ray)) as pool:
        if pool.device == "cpu":  # The engine's times say nothing of a GPU's.
            terms = replace(terms, timing=None)
        conditions = repr((replace(terms, options=replace(terms.options, device=pool.device)), versions()))
        tally, waiting = Tally(), {str(item.file): item for item in items}
        ours = set(waiting)

        def key_of(item: Item) -> str:
            words = ascii((conditions, item, digest(item.files())))
            return hashlib.sha256(words.encode()).hexdigest()[:32]

        def stands(record: Record) -> bool:
            if record["file"] not in ours:
                return True
            item = waiting.get(record["file"])
            if item is None or record["key"] != key_of(item) or any(x["kind"] == LOST for x in record["findings"]):
                return False
            del waiting[record["file"]]
            tally.add(record)
            tally.resumed += 1
            return True

        tally.superseded = ledger.resume(stands)
        keys: dict[Item, str] = {}

        def taken() -> Iterator[Item]:
            """The key comes first, so that a file which changes while it is judged is judged again next time."""
            for item in waiting.values():
                keys[item] = key_of(item)
                yield item

        progress(f"{tally.files} of {len(items)} files")
        for item, result in pool.judge(taken(), terms):
            problem = item.problem and os.fspath(item.problem)
            ledger.add(record := {"key": keys.pop(item), "file": str(item.file), "problem": problem, **result})
            tally.add(record)
            progress(f"{tally.files} of {len(items)} files, {tally.right} right")
    return tally


def _open_pool(terms: Terms, jobs: int | None, ray: str | None) -> Pool:
    if ray is None:
        return LocalPool(terms.options, jobs, times=terms.timing is not None)
    return RayPool(ray, terms.options.device, jobs)
