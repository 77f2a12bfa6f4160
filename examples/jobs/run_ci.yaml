name: run_ci
description: Start a GitHub Actions workflow, wait for its end, and fetch the logs of the jobs that failed.
input:
  owner: string
  repo: string
  workflow: {type: string, description: "Its file, such as ci.yml."}
  branch: {type: string, default: main}
x-repo: &repo {owner: =owner, repo: =repo}
steps:
  # A trigger does not say which run it made, so the run is the one that was not there before.
  known:
    call: github_actions_list
    with: &runs
      <<: *repo
      method: list_workflow_runs
      resource_id: =workflow
      workflow_runs_filter: {branch: =branch, event: workflow_dispatch}
    keep: =[run.id for run in result.workflow_runs]
  triggered:
    call: github_actions_run_trigger
    with: {<<: *repo, method: run_workflow, workflow_id: =workflow, ref: =branch}
  run_id:
    call: github_actions_list
    with: *runs
    again:
      while: =all(run.id in known for run in result.workflow_runs)
      every: 3s
      max: 20
    keep: =min(run.id for run in result.workflow_runs if run.id not in known)
  ended:
    call: github_actions_get
    with: {<<: *repo, method: get_workflow_run, resource_id: =str(run_id)}
    again: {while: =result.status != "completed", every: 15s, max: 200}
    timeout: 45m
  logs:
    if: =ended.conclusion != "success"
    call: github_get_job_logs
    with: {<<: *repo, run_id: =run_id, failed_only: true, return_content: true, tail_lines: 50}
    keep: =[pick(job, "job_name", "logs_content") for job in result.get("logs", [])]
    else: []
output: {conclusion: =ended.conclusion, url: =ended.html_url, failed_jobs: =logs}
tests:
  - name: a failed run gives its logs
    input: &ci {owner: acme, repo: shop, workflow: ci.yml}
    replies:
      github_actions_list: &appears
        - value: {workflow_runs: [{id: 7}]}
        - value: {workflow_runs: [{id: 7}]}
        - value: {workflow_runs: [{id: 8}, {id: 7}]}
      github_actions_get:
        - {with: {resource_id: "8"}, value: {status: in_progress}}
        - value: {status: completed, conclusion: failure, html_url: https://example.com/8}
    mock:
      github_actions_run_trigger: {message: queued}
      github_get_job_logs: {logs: [{job_id: 1, job_name: unit, logs_content: 1 test failed}]}
    expect:
      conclusion: failure
      url: https://example.com/8
      failed_jobs: [{job_name: unit, logs_content: 1 test failed}]
    writes: [github_actions_run_trigger]
  - name: a run that never ends is a timeout
    input: *ci
    replies: {github_actions_list: *appears}
    mock:
      github_actions_run_trigger: {message: queued}
      github_actions_get: {status: queued}
    error: timeout
