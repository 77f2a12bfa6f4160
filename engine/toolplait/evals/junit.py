"""Format results as JUnit XML for CI: one test suite per family, and one test per trial."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from toolplait.evals.case_runner import TrialJob
from toolplait.evals.suite_runner import SuiteResult
from toolplait.evals.trials import TrialResult

_INVALID_XML_CHARACTER = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def build_junit_xml(outcome: SuiteResult) -> bytes:
    """Return `outcome` as a JUnit XML document."""
    trials = {trial.key: trial for trial in outcome.trials}
    root = Element("testsuites", name="toolplait eval")
    suites: dict[str, Element] = {}
    unplanned = {entry.id for entry in outcome.unplanned}
    repeated = any(job.repeat > 1 for job in outcome.jobs)
    for job in [*outcome.jobs, *(TrialJob(entry, outcome.modes[0]) for entry in outcome.unplanned)]:
        family = job.entry.family
        if family not in suites:
            suites[family] = SubElement(root, "testsuite", name=_escape_invalid_characters(family))
            properties = SubElement(suites[family], "properties")
            for name, value in (("model", outcome.model), ("mode", job.mode), ("simulated", outcome.simulated)):
                SubElement(properties, "property", name=name, value=_escape_invalid_characters(str(value)))
        name = job.entry.id.removeprefix(f"{family}/") + (f" [{job.repeat}]" if repeated else "")
        test = SubElement(
            suites[family],
            "testcase",
            classname=_escape_invalid_characters(family),
            name=_escape_invalid_characters(name),
            time="0",
        )
        if trial := trials.get(job.key):
            _add_trial_result(test, trial)
        elif job.entry.id in unplanned:
            SubElement(test, "skipped", message="The scripted model has no plan for this case.")
        else:
            SubElement(test, "error", message=_escape_invalid_characters(f"It did not finish. {outcome.stop_reason}"))
    for element in (root, *suites.values()):
        _set_totals(element, list(element.iter("testcase")))
    indent(root)
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml + b"\n"


def _add_trial_result(test: Element, trial: TrialResult) -> None:
    test.set("time", f"{trial.use.seconds:.3f}")
    if not trial.passed:
        SubElement(
            test, "failure", message=_escape_invalid_characters(trial.failure_reasons[0])
        ).text = _escape_invalid_characters("\n".join(trial.failure_reasons))
    SubElement(test, "system-out").text = _escape_invalid_characters(f"run {trial.run_id}\nanswer: {trial.answer}")


def _set_totals(element: Element, tests: Sequence[Element]) -> None:
    element.set("tests", str(len(tests)))
    for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        element.set(name, str(sum(test.find(tag) is not None for test in tests)))
    element.set("time", f"{sum(float(test.attrib['time']) for test in tests):.3f}")


def _escape_invalid_characters(text: str) -> str:
    """Replace the characters of `text` that XML cannot represent with escape sequences."""
    return _INVALID_XML_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)
