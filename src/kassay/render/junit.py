"""Results as JUnit XML: a suite for each, and a test for each case. It fails exactly where the command would."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kassay.render.tables import case_name, visible
from kassay.render.terminal import render_finding
from kassay.results import Finding, Result, Verdict, gravest

_TAGS = {3: "error", 4: "error", 5: "failure"}
"""By exit code. CI shows a skipped test as green, so what is unchecked is an error."""
_COUNTS = (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"))
_DESCRIBED = 500


def junit(results: Sequence[Result], words: Mapping[Verdict, str] | None = None) -> bytes:
    root = Element("testsuites", name="kassay")
    root.extend(_suite(result, words or {}) for result in results)
    for element in (root, *root):
        for name, tag in _COUNTS:
            element.set(name, str(sum(1 for _ in element.iter(tag))))
    _make_visible(root)
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"


def junit_of_files(results: Iterable[Result]) -> bytes:
    """One suite, with a test for each result. Only its text is kept, and only the first faults have their findings."""
    tests, tags = bytearray(), Counter[str]()
    for result in results:
        where = result.platform.executed_on if result.platform else "not run"
        test = Element("testcase", classname=f"sweep ({where})", name=result.operator)
        if faults := [each for each in result.findings if each.verdict is not Verdict.PASSED]:
            _describe(test, result.verdict, result.verdict, faults, result)
            for part in test if tags.total() - tags["testcase"] >= _DESCRIBED else ():
                part.text = None
        tags.update(each.tag for each in test.iter() if each.tag != "system-out")
        _make_visible(test)
        tests += b"    " + tostring(test, encoding="utf-8") + b"\n"
    counts = " ".join(f'{name}="{tags[tag]}"' for name, tag in _COUNTS)
    head = f'<testsuites name="kassay" {counts}>\n  <testsuite name="sweep" {counts}>\n'
    return b"<?xml version='1.0' encoding='utf-8'?>\n" + head.encode() + tests + b"  </testsuite>\n</testsuites>\n"


def _make_visible(root: Element) -> None:
    for element in root.iter():
        element.attrib = {name: visible(value) for name, value in element.attrib.items()}
        element.text = element.text and visible(element.text)


def _suite(result: Result, words: Mapping[Verdict, str]) -> Element:
    suite, where = Element("testsuite", name=result.operator), result.platform
    facts = {"verdict": result.verdict, "seed": result.seed, "code_hash": result.code_hash}
    if where is not None:
        facts |= {"executed_on": where.executed_on, "device": where.device, "target": where.target or ""}
    properties = SubElement(suite, "properties")
    for name, value in facts.items():
        SubElement(properties, "property", name=name, value=str(value))
    seen: Counter[str] = Counter()
    for name, verdict, findings in _tests(result):
        seen[name] += 1
        unique = name if seen[name] == 1 else f"{name} ({seen[name]})"
        test = SubElement(suite, "testcase", classname=result.operator, name=unique)
        if verdict is not Verdict.PASSED:
            _describe(test, words.get(verdict, verdict), verdict, findings, result)
    notes = [f"Note: {each.message}" for each in result.findings if each.verdict is Verdict.PASSED]
    notes += [f"Not checked: {each}" for each in result.not_checked]
    SubElement(suite, "system-out").text = "\n".join(notes)
    return suite


def _tests(result: Result) -> Iterator[tuple[str, Verdict, list[Finding]]]:
    """The cases, and then the findings that belong to none of them."""
    faults = [each for each in result.findings if each.verdict is not Verdict.PASSED]
    left = dict(enumerate(faults))
    for number, case in enumerate(result.cases, 1):
        own = {
            position: each
            for position, each in enumerate(faults)
            if case.verdict is not Verdict.PASSED and case.labels in (each.case, *each.other_cases)
        }
        left = {position: each for position, each in left.items() if position not in own}
        # A generated case is reported as it was after shrinking, under other labels.
        findings = list(own.values()) or [each for each in faults if each.verdict is case.verdict]
        name = "generated: " * case.generated + (case_name(case.labels) or f"case {number}")
        yield name, gravest(each.verdict for each in findings) if findings else case.verdict, findings
    for finding in left.values():
        yield f"{finding.kind}: {case_name(finding.case)}".removesuffix(": "), finding.verdict, [finding]
    if not result.cases and not faults:
        yield result.operator, Verdict.PASSED, []


def _describe(test: Element, word: str, verdict: Verdict, findings: Sequence[Finding], result: Result) -> None:
    text = "\n\n".join("\n".join(line.plain for line in render_finding(x, result.sources)) for x in findings)
    summary = ": ".join([word.upper(), *(each.message.partition("\n")[0] for each in findings[:1])])
    for suspect in findings[0].suspects[:1] if findings else ():
        test.attrib |= {"file": suspect.file, "line": str(suspect.line)}
    if result.exit_code and (code := verdict.exit_code(strict=result.strict)):
        SubElement(test, _TAGS[code], message=summary, type=verdict).text = text
    else:
        SubElement(test, "skipped", message=summary)
        SubElement(test, "system-out").text = text
