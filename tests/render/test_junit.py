from dataclasses import replace
from xml.etree.ElementTree import fromstring

import pytest

from kassay.render.junit import junit
from kassay.results import CaseResult, Finding, Result, Verdict


def outcomes(result):
    return {
        test.get("name"): next((x.tag for x in test), None) for test in fromstring(junit([result])).iter("testcase")
    }


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("labels", [{"N": 2}, {"N": 1}, {"N": 9}, {}])
@pytest.mark.parametrize("verdict", list(Verdict))
def test_it_fails_exactly_where_the_command_does(verdict, labels, strict):
    cases = (CaseResult(labels={"N": 1}, verdict=Verdict.PASSED), CaseResult(labels={"N": 2}, verdict=verdict))
    finding = Finding(kind="k", verdict=verdict, message="m", case=labels)
    result = Result(operator="op", platform=None, seed=0, findings=(finding,), cases=cases, strict=strict)
    tag = {"passed": None, "fragile": "failure" if strict else "skipped", "unchecked": "error", "error": "error"}
    for each in (result, replace(result, cases=cases[:1]), replace(result, cases=())):
        root = fromstring(junit([each]))
        assert bool(int(root.get("failures")) + int(root.get("errors"))) == bool(result.exit_code)
    assert (outcomes(result)["N=1"], outcomes(result)["N=2"]) == (None, tag.get(verdict, "failure"))


def test_a_failure_has_its_line_and_its_edit(saved):
    (test,) = fromstring(junit([saved("check-wrong")])).iter("testcase")
    assert (test.get("classname"), test.get("name"), test.get("line")) == ("layer_norm", "ROWS=5 WIDTH=100", "28")
    assert "+ centred = tl.where(inside, x - mean, 0.0)" in test.find("failure").text


def test_any_words_make_valid_xml_and_equal_labels_stay_two_tests(everything):
    result = everything("]]><a>&\x00\x1b\ud800\uffff算")
    name = "=".join([r"]]><a>&\x00\x1b\ud800\uffff算"] * 2)
    assert outcomes(replace(result, cases=result.cases * 2)) == {name: "failure", f"{name} (2)": "failure"}
