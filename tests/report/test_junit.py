"""The junit.xml of a check."""

from xml.etree import ElementTree

import pytest

from report.samples import write_check
from unscathed.comparison import verify
from unscathed.core.record.result import PlanResult
from unscathed.harness.results.junit import junit_xml


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    return verify(write_check(tmp_path_factory.mktemp("junit") / "check", name="<w>\0"))


def suites_of(result):
    """For each suite, the element in each of its cases."""
    suites = ElementTree.fromstring(junit_xml(result)).findall("testsuite")
    for suite in suites:
        counts = [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]
        tags = ("testcase", "failure", "error", "skipped")
        assert counts == [len(list(suite.iter(tag))) for tag in tags]
    return [{case.get("name"): "".join(e.tag for e in case) for case in suite} for suite in suites]


def test_each_kind_has_a_case_and_two_faults_count_under_the_last(failed):
    checks, kinds = suites_of(failed)
    assert kinds == {"kill": "failure", "hang": "skipped"}
    assert (checks["state"], checks[str(failed.plans[2])]) == ("failure", "skipped")
    failure = ElementTree.fromstring(junit_xml(failed)).find(".//testcase[@name='kill']/failure")
    assert failure.get("message").startswith("plan 2: kill after the update of step 2: ")
    assert "<w>\\x00" in failure.get("message")


@pytest.mark.parametrize(
    ("counted", "others", "element"),
    [
        (["pass", "inconclusive", "fail"], [], "failure"),
        (["pass", "inconclusive"], [], "error"),
        (["pass", "never struck", "not tried"], [], ""),
        (["never struck", "not tried"], [], "skipped"),
        (["pass"], ["fail"], "failure"),
        (["not tried"], ["pass"], "skipped"),
    ],
)
def test_a_kind_has_the_worst_outcome_of_its_plans(failed, counted, others, element):
    plan = {"number": 1, "family": "kills", "kind": "kill", "faults": "kill"}
    plans = [PlanResult(**plan, outcome=outcome) for outcome in counted]
    plans += [PlanResult(**plan, outcome=outcome, is_counted=False) for outcome in others]
    assert suites_of(failed.model_copy(update={"plans": plans}))[1] == {"kill": element}


def test_a_check_in_which_no_plan_ran_is_not_green(tmp_path):
    checks, kinds = suites_of(verify(write_check(tmp_path / "check", tried=0)))
    assert "error" in checks.values()
    assert kinds == {"kill": "skipped", "hang": "skipped"}


@pytest.mark.parametrize(("verdict", "element"), [("fail", "failure"), ("inconclusive", "error")])
def test_a_verdict_that_no_check_has_gets_a_case(failed, verdict, element):
    bare = failed.model_copy(update={"verdict": verdict, "checks": (), "plans": ()})
    assert suites_of(bare) == [{"verdict": element}]
