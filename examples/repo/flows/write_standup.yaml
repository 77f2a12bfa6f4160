name: write_standup
description: >-
  Sum up a repository's last few days: who committed what, and whether work is waiting to be committed.
  Do not use it to read a diff.
input:
  repo: {type: string, description: "The repository's absolute path, such as /home/me/shop."}
  days: {type: integer, default: 1, minimum: 1, maximum: 90, description: How far back to look.}
  timezone: {type: string, default: UTC, description: "The team's time zone, such as Europe/Berlin."}
steps:
  clock:
    call: time_get_current_time
    with: {timezone: =timezone}
  commits:
    call: git_log
    with:
      repo_path: =repo
      start_timestamp: =add_time(clock.datetime, days=-days)
      max_count: 1001
    # The server answers in prose.
    keep: >-
      =[{"author": author, "subject": subject}
        for author, subject in findall(r"(?m)^Commit: [0-9a-f]+\nAuthor: (.*)\nDate: .*\nMessage: (.*)", text)]
  status:
    call: git_status
    with: {repo_path: =repo}
  all_of_them:
    check: =len(commits) <= 1000
    message: There are over 1,000 commits in that time. Ask for fewer days.
output:
  day: =f"{clock.day_of_week} {clock.datetime[:10]}"
  commits: =len(commits)
  by_author: >-
    ={author: [commit.subject for commit in reversed(theirs)]
      for author, theirs in group_by(commits, lambda commit: commit.author).items()}
  uncommitted_work: =matches(r"(?m)^\t", status)
tests:
  - input: {repo: /shop}
    mock:
      time_get_current_time: {datetime: "2027-03-02T09:00:00+00:00", day_of_week: Tuesday}
      git_log: "Commit history:\nCommit: 0a1b\nAuthor: Ada\nDate: 2027-03-01\nMessage: Fix the cart\n\nIt was empty.\n"
      git_status: "Repository status:\nOn branch main\nnothing to commit, working tree clean"
    expect: {day: Tuesday 2027-03-02, commits: 1, by_author: {Ada: [Fix the cart]}, uncommitted_work: false}
