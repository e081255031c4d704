"""A result as JUnit XML, for CI systems."""

from collections.abc import Sequence
from xml.etree import ElementTree

from unscathed.core.record.result import CheckResult, PlanResult, Result, SearchResult
from unscathed.core.text import plural, printable

JUNIT_FILE = "junit.xml"

# An inconclusive check is an error and not a skip, so that no dashboard shows it as green.
_ELEMENTS = {"fail": "failure", "inconclusive": "error", "skipped": "skipped"}
_PLANS_LISTED = 10


def junit_xml(result: Result) -> str:
    """One suite has the checks. For `check`, a second has the kinds of fault."""
    name, cases = f"{result.scenario}.{result.mode}", list(result.checks)
    if result.verdict != "pass" and all(case.verdict != result.verdict for case in cases):
        message = f"the verdict is {result.verdict}, though no check says so"
        cases.append(CheckResult(name="verdict", verdict=result.verdict, message=message))
    kinds = []
    if isinstance(result, SearchResult):
        untried = (plan for plan in result.plans if plan.is_counted and plan.outcome == "not tried")
        cases += [CheckResult(name=str(p), verdict="skipped", message="not tried") for p in untried]
        kinds = [_of_kind(kind, plans) for kind, plans in result.plans_by_kind.items()]
    root = ElementTree.Element("testsuites")
    _add_suite(root, name, cases)
    if kinds:
        _add_suite(root, f"faults.{result.mode}", kinds)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _of_kind(kind: str, plans: Sequence[PlanResult]) -> CheckResult:
    for verdict in ("fail", "inconclusive"):
        if blamed := [plan for plan in plans if plan.outcome == verdict]:
            lines = [f"{plan}: {plan.message}" for plan in blamed[:_PLANS_LISTED]]
            if more := blamed[_PLANS_LISTED:]:
                lines.append(f"and {plural(len(more), 'more plan')}")
            return CheckResult(name=kind, verdict=verdict, message="\n".join(lines))
    # A plan that was only run to shrink another can fail its kind, but does not cover it.
    outcomes = {plan.outcome for plan in plans if plan.is_counted}
    if "pass" in outcomes:
        return CheckResult(name=kind, verdict="pass", message="")
    message = "never struck" if "never struck" in outcomes else "not tried"
    return CheckResult(name=kind, verdict="skipped", message=message)


def _add_suite(root: ElementTree.Element, name: str, cases: Sequence[CheckResult]) -> None:
    name, verdicts = printable(name), [case.verdict for case in cases]
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=name,
        tests=str(len(verdicts)),
        failures=str(verdicts.count("fail")),
        errors=str(verdicts.count("inconclusive")),
        skipped=str(verdicts.count("skipped")),
    )
    for case in cases:
        added = ElementTree.SubElement(suite, "testcase", classname=name, name=printable(case.name))
        if case.verdict != "pass":
            ElementTree.SubElement(added, _ELEMENTS[case.verdict], message=printable(case.message))
