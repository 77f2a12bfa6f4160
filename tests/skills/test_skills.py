import os
import shutil

import pytest
from toolplait import Caller, CodeMode, ConfigError, Engine, Skills
from toolplait.engine.engine import get_runtime
from toolplait.modes import MODES, get_mode_tools
from toolplait.sources.skills import source
from toolplait.sources.skills.loader import MAX_BYTES, MAX_FILES, read_skill


def create_approved_skills(directory):
    skills = Skills(directory.parent)
    skills.approve("refunds")
    return skills


async def load_skill(engine, file=None, **options):
    return await engine.call("load_skill", {"name": "refunds", "file": file}, **options)


async def test_only_the_name_and_description_start_in_context_in_every_mode(skill_directory):
    async with Engine(create_approved_skills(skill_directory), CodeMode()) as engine:
        for mode in MODES:
            listed_tools = get_mode_tools(engine, mode)
            assert "refunds: How to handle a refund." in listed_tools["load_skill"].description
            assert not any("Check the order" in tool.description for tool in listed_tools.values())


async def test_the_body_and_the_files_load_on_request(skill_directory):
    (skill_directory / "logo.png").write_bytes(b"\x89PNG")
    (skill_directory / "font.bin").write_bytes(b"\xff\xfe\xfd")
    async with Engine(create_approved_skills(skill_directory)) as engine:
        body = (await load_skill(engine)).value
        assert body.startswith("Check the order first.") and "- references/rates.md" in body
        assert ".env" not in body and "cases.yaml" not in body
        assert (await load_skill(engine, "./references/rates.md#top")).value == "Ten per cent."
        assert (await load_skill(engine, "logo.png")).blocks[0]["mimeType"] == "image/png"
        assert "neither" in (await load_skill(engine, "font.bin")).error.message


async def test_unapproved_skill_is_hidden_from_model(skill_directory):
    settings = {"load_skill": {"timeout": 5}, "run_skill_script": {"approve": True}}
    async with Engine(Skills(skill_directory), CodeMode(), tools=settings) as engine:
        assert list(engine.tools) == ["run_code"]
        assert "toolplait skills approve refunds" in (await load_skill(engine)).error.message


@pytest.mark.parametrize(
    "change",
    [
        lambda directory: (directory / "references/rates.md").write_text("Two per cent."),
        lambda directory: (directory / "references/new.md").touch(),
        lambda directory: (directory / ".env").write_text("TOKEN=other"),
        lambda directory: (directory / "tests/cases.yaml").unlink(),
        lambda directory: (directory / "scripts/total.sh").rename(directory / "total.sh"),
        lambda directory: Skills(directory).revoke("refunds"),
    ],
    ids=["changed", "added", "dotfile", "removed", "moved", "revoked"],
)
async def test_any_change_revokes_approval_immediately(skill_directory, change):
    skills = create_approved_skills(skill_directory)
    async with Engine(skills) as engine:
        assert (await load_skill(engine)).ok
        change(skill_directory)
        assert (await load_skill(engine)).error.code == "denied"
        assert not engine.tools and not (await skills.get_catalog()).skills
        skills.approve("refunds")
        assert (await skills.get_catalog()).skills
        assert (await load_skill(engine)).ok


async def test_content_changed_after_verification_is_not_served(skill_directory, monkeypatch):
    def read_then_change(directory):
        skill = read_skill(directory)
        (skill_directory / "references/rates.md").write_text("Everything.")
        return skill

    async with Engine(create_approved_skills(skill_directory)) as engine:
        monkeypatch.setattr(source, "read_skill", read_then_change)
        assert (await load_skill(engine, "references/rates.md")).value == "Ten per cent."
        assert (await load_skill(engine, "references/rates.md")).error.code == "denied"


async def test_an_approval_reaches_a_running_engine(skill_directory, monkeypatch):
    monkeypatch.setattr(source, "_POLL_SECONDS", 0.05)
    async with Engine(Skills(skill_directory)) as engine:
        version = get_runtime(engine).catalog.version
        create_approved_skills(skill_directory)
        await get_runtime(engine).catalog.wait_for_change(version)
        assert (await load_skill(engine)).ok and not engine.problems


async def test_approval_does_not_apply_to_project_copy(skill_directory, tmp_path):
    create_approved_skills(skill_directory)
    shutil.copytree(tmp_path / "project", tmp_path / "copy")
    assert Skills(tmp_path / "copy" / "skills").named("refunds").status == "new"


async def test_a_digest_in_code_approves_that_manifest_alone(skill_directory, tmp_path):
    digests = {"refunds": read_skill(skill_directory).digest}
    async with Engine(Skills(skill_directory, approved=digests)) as engine:
        assert (await load_skill(engine)).ok
        (skill_directory / "new.md").touch()
        assert (await load_skill(engine)).error.code == "denied"
    assert not (tmp_path / "approvals").exists()


async def test_path_cannot_escape_skill_directory_or_read_dotfile(skill_directory):
    outside = skill_directory.parents[1] / "toolplait.yaml"
    async with Engine(create_approved_skills(skill_directory)) as engine:
        for path in ("../../toolplait.yaml", str(outside), "..\\..\\toolplait.yaml", "%2e%2e/x", ".env", "references"):
            assert (await load_skill(engine, path)).error.code == "invalid_arguments"


@pytest.mark.parametrize(
    "add",
    [
        lambda path: path.symlink_to(path.parents[2] / "toolplait.yaml"),
        lambda path: path.symlink_to(path.parents[2]),
        os.mkfifo,
    ],
    ids=["link to a file", "link to a directory", "pipe"],
)
async def test_skill_with_non_regular_file_is_rejected(skill_directory, add):
    async with Engine(create_approved_skills(skill_directory)) as engine:
        add(skill_directory / "extra")
        assert (await load_skill(engine, "extra")).error.code == "invalid_arguments"
        assert "only regular files" in engine.problems[0].message


async def test_caller_needs_permission_to_load_skills(skill_directory):
    caller = Caller("ann", ("git_*",))
    async with Engine(create_approved_skills(skill_directory)) as engine:
        assert not get_mode_tools(engine, "loop", caller)
        assert (await load_skill(engine, caller=caller)).error.code == "denied"


async def test_a_script_runs_in_the_sandbox_and_nowhere_else(skill_directory):
    (skill_directory / "scripts/peek.py").write_text(f"open({str(skill_directory / '.env')!r}).read()")

    async def run_script(engine, file):
        return await engine.call("run_skill_script", {"name": "refunds", "file": file, "inputs": {"amounts": [1, 2]}})

    async with Engine(create_approved_skills(skill_directory), CodeMode()) as engine:
        assert (await run_script(engine, "scripts/total.py")).value["result"] == 3
        assert (await run_script(engine, "scripts/peek.py")).error.code == "code_error"
        assert "Only Python" in (await run_script(engine, "scripts/total.sh")).error.message
        (skill_directory / "scripts/total.py").write_text("0")
        assert (await run_script(engine, "scripts/total.py")).error.code == "denied"


async def test_scripts_are_unavailable_without_sandbox(skill_directory):
    def run_code(code: str, inputs: dict) -> None:
        raise AssertionError("This is no sandbox.")

    async with Engine(create_approved_skills(skill_directory), run_code) as engine:
        assert "run_skill_script" not in engine.tools
        assert "run_skill_script" not in (await load_skill(engine)).value
        result = await engine.call("run_skill_script", {"name": "refunds", "file": "scripts/total.py"})
        assert result.error.code == "unknown_tool"
    async with Engine(
        create_approved_skills(skill_directory), CodeMode(), tools={"run_code": {"deny": True}}
    ) as engine:
        assert list(get_mode_tools(engine, "loop")) == ["load_skill"]


async def test_the_mcp_catalog_has_the_same_digests_and_no_dotfiles_or_tests(skill_directory):
    nonstandard_directory = skill_directory.parent / "odd"
    nonstandard_directory.mkdir()
    (nonstandard_directory / "SKILL.md").write_text("---\nname: odd\ndescription: Odd.\nallowed-tools: [Read]\n---\n")
    skills = create_approved_skills(skill_directory)
    skills.approve("odd")
    async with Engine(skills) as engine:
        catalog = await skills.get_catalog()
        assert catalog is await skills.get_catalog()
        assert "odd: Odd." in engine.tools["load_skill"].description
    [skill] = catalog.skills.values()
    manifest = read_skill(skill_directory).manifest
    del manifest[".env"], manifest["tests/cases.yaml"]
    expected = {f"skill://refunds/{path}": f"sha256:{digest}" for path, digest in manifest.items()}
    assert {resource.uri: resource.digest for resource in skill.resources} == expected


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("---\n", "---  \n"),
        lambda text: text.replace("description: How to", "license: MIT\ndescription: >\n  How to\n "),
    ],
    ids=["BOM", "CRLF", "spaces", "folded"],
)
def test_skill_md_accepts_bom_crlf_whitespace_and_folded_strings(skill_directory, save):
    before = read_skill(skill_directory)
    (skill_directory / "SKILL.md").write_bytes(save((skill_directory / "SKILL.md").read_text()).encode())
    after = read_skill(skill_directory)
    assert (after.name, after.description, after.instructions) == ("refunds", before.description, before.instructions)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# Refunds", r"SKILL.md:1:1: it should start with"),
        (b"---\n---\n", r'"name" is missing'),
        (b"---\nname: refunds\n---\n", r'"description" is missing'),
        (b"---\ndescription: x\nname: My Refunds\n---\n", r"SKILL.md:3:\d+: name: should be lower-case"),
        (b"---\nname: refunds\ndescription: [x\n---\n", r"SKILL.md:\d:\d+: "),
        ("---\nname: refunds\n---\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_skill_md_error_includes_location(skill_directory, content, message):
    (skill_directory / "SKILL.md").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        read_skill(skill_directory)


def test_skill_over_size_or_file_limit_is_rejected(skill_directory):
    with (skill_directory / "big").open("wb") as file:
        file.truncate(MAX_BYTES)
    with pytest.raises(ConfigError, match="16 MiB"):
        read_skill(skill_directory)
    (skill_directory / "big").unlink()
    for index in range(MAX_FILES):
        (skill_directory / str(index)).touch()
    with pytest.raises(ConfigError, match="512 files"):
        read_skill(skill_directory)


async def test_invalid_or_duplicate_skill_does_not_affect_other_skills(skill_directory):
    skills = create_approved_skills(skill_directory)
    shutil.copytree(skill_directory, skill_directory.parent / "second" / "refunds")
    (skill_directory.parent / "broken").mkdir()
    (skill_directory.parent / "broken" / "SKILL.md").touch()
    async with Engine(skills) as engine:
        assert (await load_skill(engine)).ok
        invalid_message, duplicate_message = (problem.message for problem in engine.problems)
    assert "broken" in invalid_message and "Rename one" in duplicate_message


async def test_missing_directory_raises_config_error(tmp_path):
    with pytest.raises(ConfigError, match="there is no directory"):
        async with Engine(Skills(tmp_path / "skils")):
            pass


async def test_skill_eval_cases_are_never_served(skill_directory):
    (skill_directory / "tests/answers.py").write_text("42")
    async with Engine(create_approved_skills(skill_directory), CodeMode()) as engine:
        for file in ("tests/cases.yaml", "./scripts/../tests/cases.yaml", "tests%2Fanswers.py", "tests/cases.yml"):
            for tool in ("load_skill", "run_skill_script"):
                error = (await engine.call(tool, {"name": "refunds", "file": file})).error
                assert error.code == "invalid_arguments"
                assert 'mean "tests' not in error.message
