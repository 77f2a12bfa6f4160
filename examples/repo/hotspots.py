# Which files changed most often in the last 30 days? It reads up to 100 diffs, and gives back a few lines.
# This is a program for the sandbox, where tools are functions and `repo` is an input.
# ruff: noqa: F704, F821
import asyncio
import re
from collections import Counter
from datetime import datetime, timedelta

clock = await time_get_current_time(timezone="UTC")
since = datetime.fromisoformat(clock["datetime"]) - timedelta(days=30)
log = await git_log(repo_path=repo, start_timestamp=since.isoformat(), max_count=100)
commits = re.findall(r"^Commit: ([0-9a-f]+)\nAuthor: ", log, re.MULTILINE)

shown = await asyncio.gather(*[git_show(repo_path=repo, revision=commit) for commit in commits])
changes = Counter(path for diff in shown for path in re.findall(r"^--- .*\n\+\+\+ b/(.+)", diff, re.MULTILINE))

{"commits_read": len(commits), "most_changed": dict(changes.most_common(5))}
