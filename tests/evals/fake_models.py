"""Helpers that run eval cases in process with a fake model."""

from toolplait.agent.model import Model, TokenCounts, ToolCall, Turn
from toolplait.evals.case_runner import CaseRunner, TrialJob, find_reset_only_tools
from toolplait.evals.suite import EvalDocument, build_suite_from_documents


class FakeModel(Model):
    """A model that emits `responses` in order.

    Each is an answer, a call as (name, arguments), or a list of calls for one turn.
    """

    name = "actor"

    def __init__(self, *responses, cost=0.01):
        self.responses, self.cost, self.transcripts = responses, cost, []

    async def respond(self, transcript, on_text):
        self.transcripts.append(transcript)
        turn_index = sum(isinstance(message, Turn) for message in transcript.messages)
        response, usage = self.responses[turn_index], {"tokens": TokenCounts(1000, 10, 600), "cost": self.cost}
        if isinstance(response, str):
            return Turn(response, **usage)
        calls = response if isinstance(response, list) else [response]
        return Turn(calls=tuple(ToolCall(f"c{turn_index}{n}", *call) for n, call in enumerate(calls)), **usage)


def build_suite(data):
    return build_suite_from_documents([EvalDocument(data, lambda path: ".".join(map(str, path)), "test")])


async def run_case(engine, case, model, mode="loop", **options):
    """Reset the state and run `case`, which is a suite entry or the raw data of a case."""
    entry = build_suite({"input": "Do it."} | case).entries[0] if isinstance(case, dict) else case
    case_runner = CaseRunner(engine=engine, model=model, denied_tools=find_reset_only_tools([entry]), **options)
    await case_runner.reset_state(entry.case)
    return await case_runner.run_trial(TrialJob(entry, mode))


def get_failed_scores(trial):
    return {name for name, failures in trial.objections.items() if failures}
