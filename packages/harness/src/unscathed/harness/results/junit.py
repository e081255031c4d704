"""A result as JUnit XML, for CI systems."""

from xml.etree import ElementTree

from unscathed.core.record.result import CheckResult, Result
from unscathed.core.text import printable

JUNIT_FILE = "junit.xml"

# An inconclusive check is an error and not a skip, so that no dashboard shows it as green.
_ELEMENTS = {"fail": "failure", "inconclusive": "error", "skipped": "skipped"}


def junit_xml(result: Result) -> str:
    name = printable(f"{result.scenario}.{result.mode}")
    untried = enumerate(getattr(result, "untried", ()), getattr(result, "plans_tried", 0) + 1)
    checks = [
        *result.checks,
        *(
            CheckResult(name=f"plan {n}: {p}", verdict="skipped", message="not tried")
            for n, p in untried
        ),
    ]
    verdicts = [check.verdict for check in checks]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=name,
        tests=str(len(verdicts)),
        failures=str(verdicts.count("fail")),
        errors=str(verdicts.count("inconclusive")),
        skipped=str(verdicts.count("skipped")),
    )
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=printable(check.name))
        if check.verdict != "pass":
            ElementTree.SubElement(case, _ELEMENTS[check.verdict], message=printable(check.message))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
