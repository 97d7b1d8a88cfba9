from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kassay.judge.heat import heat_map
from kassay.render.excerpts import with_sources
from kassay.results import CaseResult, Checkpoint, Edit, Finding, OpError, Platform, Remark, SourceLine, Tiling, Verdict
from kassay.timing.statistics import summarise
from kassay.workflows.saved.reopening import reopen

SAVED = Path(__file__).parents[1] / "cases" / "saved"


@pytest.fixture
def saved():
    return lambda name: reopen(SAVED / f"{name}.json")


@pytest.fixture
def everything(tmp_path, saved):
    """Makes a result with every part that a report can show, and `words` wherever the user's text can stand."""

    def everything(words):
        (tmp_path / "op.py").write_text(f"def f():\n    x = {words!r}\n    return x\n", encoding="utf-8")
        line, lost, labels = SourceLine(str(tmp_path / "op.py"), 2), SourceLine(words, 7), {words: words}
        errors = np.random.default_rng(0).random((1024, 2048))
        errors[700, 1900] = 99
        tiling = Tiling(shape=(256, 512), line=lost, borders=(("0" * 32 + "1" + "0" * 95),) * 64)
        finding = Finding(
            kind=words,
            verdict=Verdict.WRONG,
            message=f"{words}\n{words}",
            case=labels,
            suspects=(line, lost),
            remarks=(Remark(line, words),),
            edit=Edit(line, words, words),
            other_cases=(labels,),
            repeat=words,
            heat_map=replace(heat_map(words, errors, errors > 5, words), tiling=tiling),
            op_errors=(OpError(line=lost, name=words, state="wrong", error=0.5, unit="share"),),
        )
        bench = saved("bench-mock")
        timing = bench.timings[0]
        times = {side: summarise([30.0, 31.0, 35.0, 60.0]) for side in timing.headline.times}
        measure = replace(timing.headline, source=words, times=times)
        states = ("right", "wrong", "intrusive", words)
        return with_sources(
            replace(
                bench,
                operator=words,
                platform=Platform(executed_on="hardware", device=words, versions=labels),
                findings=(finding, replace(finding, verdict=Verdict.FRAGILE), replace(finding, verdict=Verdict.PASSED)),
                cases=(CaseResult(labels=labels, verdict=Verdict.WRONG),),
                not_checked=(words,),
                code_hash=words,
                checkpoints=tuple(
                    Checkpoint(name=words, line=line, position=n * 5 % 7, run=n, state=x, error=0.1, reference=words)
                    for n, x in enumerate(states, 1)
                ),
                timings=(replace(timing, labels=labels, measures={timing.metric: measure}),),
                untimed=(labels,),
                sources=None,
            )
        )

    return everything
