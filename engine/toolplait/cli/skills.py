"""List the skills, show one's files, or approve or revoke one. A model gets only the approved skills."""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from toolplait.cli.config_discovery import load_project_config
from toolplait.cli.output import add_json_option, print_json, print_table
from toolplait.cli.prompts import read_line
from toolplait.core.errors import ConfigError
from toolplait.core.formatting import escape_control_characters
from toolplait.core.json_codec import truncate_text
from toolplait.sources.skills.approvals import SkillReview
from toolplait.sources.skills.source import Skills


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["list", "show", "approve", "revoke"], default="list")
    parser.add_argument("names", nargs="*", metavar="NAME", help="the skills; `approve` selects all if none is named")
    parser.add_argument("--digest", help="approve without asking, if the skill has this digest")
    parser.add_argument("-y", "--yes", action="store_true", help="approve without asking")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    skills = Skills(*load_project_config(args).skills)
    if args.digest is not None and (args.action != "approve" or len(args.names) != 1):
        raise ConfigError("--digest requires exactly one skill: toolplait skills approve NAME --digest DIGEST")
    if args.action in ("show", "revoke") and not args.names:
        raise ConfigError(f"Specify the skill: toolplait skills {args.action} NAME")
    reviews, errors = _select_reviews(skills, args.names)
    declined = False
    if args.action in ("approve", "revoke"):
        for review in reviews:
            name = review.skill.name
            if args.action == "revoke":
                skills.revoke(name)
            elif review.is_approved or args.yes or args.digest is not None or await _prompt_for_approval(review):
                skills.approve(name, review.skill.digest if args.digest is None else args.digest)
            else:
                declined = True
        reviews, errors = _select_reviews(skills, args.names)
    if args.json:
        print_json({"skills": [_serialize_review(review) for review in reviews], "problems": errors})
    else:
        if args.action == "show":
            print(escape_control_characters("\n\n".join(map(_format_skill_details, reviews))))
        else:
            _print_skills(reviews)
        for error in errors:
            print(escape_control_characters(error), file=sys.stderr)
    return 1 if errors or declined else 0


def _select_reviews(skills: Skills, names: list[str]) -> tuple[list[SkillReview], list[str]]:
    if names:
        return [skills.named(name) for name in names], []
    reviews, errors = skills.review()
    return list(reviews.values()), errors


async def _prompt_for_approval(review: SkillReview) -> bool:
    name = review.skill.name
    if not sys.stdin.isatty():
        raise ConfigError(
            f'Cannot prompt for approval of "{name}" without a terminal. Review it, then pass --digest DIGEST or --yes.'
        )
    try:
        return (await read_line(f"{_format_skill_details(review)}\n\nApprove {name}? [y/N] ")).lower() in ("y", "yes")
    except EOFError:
        return False


def _print_skills(reviews: list[SkillReview]) -> None:
    if not reviews:
        print("There are no skills. Name their directory under `skills:` in the config; each has a SKILL.md.")
        return
    rows = [
        (review.skill.name, review.status, len(review.skill.files), truncate_text(review.skill.description, 80))
        for review in reviews
    ]
    print_table(["skill", "status", "files", "description"], rows)
    if not all(review.is_approved for review in reviews):
        print("\nA model gets only the approved ones. Next: toolplait skills approve NAME")


def _format_skill_details(review: SkillReview) -> str:
    skill = review.skill
    lines = [f"{skill.name} ({review.status})", f"directory: {skill.directory}", f"digest: {skill.digest}", ""]
    lines += [skill.description, "", skill.instructions, ""]
    for path in sorted({*skill.files, *review.changes}):
        size = f"{len(skill.files[path]):,}" if path in skill.files else ""
        lines.append(f"{review.changes.get(path, ''):<8}{skill.manifest.get(path, '')[:12]:<12}{size:>11}  {path}")
    return "\n".join(lines)


def _serialize_review(review: SkillReview) -> dict[str, Any]:
    skill = review.skill
    return {
        "name": skill.name,
        "description": skill.description,
        "folder": str(skill.directory),
        "status": review.status,
        "digest": skill.digest,
        "manifest": skill.manifest,
        "changes": review.changes,
    }
