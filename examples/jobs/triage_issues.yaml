name: triage_issues
description: Label a repository's open, unlabelled issues by the words in them. It asks first. Do not use it for one issue.
input:
  owner: string
  repo: string
  rules:
    type: object
    description: A regular expression for each label.
    additionalProperties: {type: string}
    default: {bug: '(?i)crash|error|broken', docs: '(?i)readme|typo|\bdocs\b'}
steps:
  unlabelled:
    call: github_list_issues
    with: {owner: =owner, repo: =repo, state: OPEN, perPage: 100}
    again:
      while: =result.pageInfo.hasNextPage
      with: {after: =result.pageInfo.endCursor}
    keep: =[issue for page in results for issue in page.issues if not issue.get("labels")]
  sorted_out:
    for: issue in unlabelled
    value:
      number: =issue.number
      labels: =[label for label, words in rules.items() if matches(words, f"{issue.title} {issue.get('body') or ''}")]
  changes:
    value: =[issue for issue in sorted_out if issue.labels]
  approved:
    if: =len(changes) > 0
    ask: =f"Label {len(changes)} issues in {owner}/{repo}?"
  labelled:
    for: issue in changes
    call: github_issue_write
    with: &update
      method: update
      owner: =owner
      repo: =repo
      issue_number: =issue.number
      labels: =issue.labels
    undo:
      call: github_issue_write
      with: {<<: *update, labels: []}
output:
  labelled: =changes
  left_alone: =[issue.number for issue in sorted_out if not issue.labels]
tests:
  - name: every page is read
    input: &repo {owner: acme, repo: shop}
    answer: true
    replies:
      github_list_issues: &pages
        - value:
            issues: [{number: 1, title: Crash on start}, {number: 2, title: Crash again, labels: [bug]}]
            pageInfo: {hasNextPage: true, endCursor: c1}
        - with: {after: c1}
          value:
            issues: [{number: 3, title: Typo, body: in the error page}, {number: 4, title: Dark mode, body: null}]
            pageInfo: {hasNextPage: false}
    mock: {github_issue_write: {id: "1"}}
    expect:
      labelled: [{number: 1, labels: [bug]}, {number: 3, labels: [bug, docs]}]
      left_alone: [4]
  - name: a failure takes the labels off again
    input: *repo
    answer: true
    replies:
      github_list_issues: *pages
      github_issue_write: [{with: {issue_number: 3}, error: The issue is locked.}, {value: {id: "1"}}]
    error: {code: tool_error, message: applied and then undone}
    writes:
      - github_issue_write: {issue_number: 1, labels: [bug]}
      - github_issue_write: {issue_number: 1, labels: []}
  - name: nothing is written if the person declines
    input: *repo
    answer: false
    replies: {github_list_issues: *pages}
    error: denied
    writes: []
