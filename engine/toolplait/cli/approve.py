"""Show a run's pending approval requests and answer them at the terminal.

A workflow then resumes. With no ID, list all pending requests.
"""

import sys
from argparse import ArgumentParser, Namespace

from toolplait.cli import resume
from toolplait.cli.config_discovery import build_store
from toolplait.cli.output import add_json_option, print_json, print_table
from toolplait.cli.prompts import format_approval, request_terminal_approval
from toolplait.core.errors import ConfigError
from toolplait.core.formatting import escape_control_characters
from toolplait.core.json_codec import to_text, truncate_text
from toolplait.store.approvals import should_resume_after_answer
from toolplait.store.records import Approval


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", help="the run with a pending approval request")
    parser.add_argument("--decline", action="store_true", help="decline the request; this needs no terminal")
    parser.add_argument("--no-resume", action="store_true", help="only record the answer")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    async with build_store(args) as store:
        approvals = await store.approvals.pending(args.id)
        if args.id is None:
            return _print_approvals(approvals, args.json)
        run_record = await store.history.get_run(args.id)
        if not approvals:
            hint = (
                ""
                if run_record.ended
                else f" `toolplait resume {args.id}` resumes it, and requests approval again if required."
            )
            raise ConfigError(
                f"Run {args.id} has no pending approval request; its status is {run_record.status}.{hint}"
            )
        answers = []
        for approval in approvals:
            answer = False if args.decline else await request_terminal_approval(approval)
            if answer is None:
                description = "" if sys.stdin.isatty() else f"{escape_control_characters(format_approval(approval))}\n"
                raise ConfigError(f"{description}Nothing was approved: a user must confirm this at a terminal.")
            if not await store.approvals.record_answer(approval.id, answer):
                raise ConfigError(
                    f"The approval request of run {args.id} was already answered elsewhere, or has expired."
                )
            answers.append(answer is not False)
    if should_resume_after_answer(run_record, approvals, all(answers)) and not args.no_resume:
        return await resume.run_command(Namespace(**vars(args), detach=run_record.detached))
    if args.json:
        print_json({"run_id": args.id, "approved": all(answers)})
    elif all(answers) and run_record.status != "running":
        repeat_notice = (
            "The same call is now approved, once." if all(approval.repeatable for approval in approvals) else ""
        )
        print(
            "Approved.",
            *filter(
                None, [repeat_notice, "" if run_record.ended else f"`toolplait resume {args.id}` resumes the run."]
            ),
        )
    else:
        print("Approved." if all(answers) else "Declined.")
    return 0


def _print_approvals(approvals: list[Approval], as_json: bool) -> int:
    if as_json:
        print_json(approvals)
    elif approvals:
        rows = [
            (
                approval.run_id,
                approval.caller,
                approval.tool,
                truncate_text(to_text(approval.message if approval.tool == "ask" else approval.arguments), 80),
            )
            for approval in approvals
        ]
        print_table(("run", "caller", "tool", "what"), rows)
    else:
        print("There are no pending approval requests.")
    return 0
