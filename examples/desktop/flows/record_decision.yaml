name: record_decision
description: >-
  Write a decision down as a dated note, commit it, and put it in the knowledge graph. Do not use it to change an
  earlier decision.
input:
  notes: {type: string, description: The absolute path of the notes repository.}
  title: {type: string, minLength: 3, maxLength: 80, description: 'Such as "Use SQLite for the cache".'}
  reason: {type: string, description: "Why, in a few sentences."}
  timezone: {type: string, default: UTC}
steps:
  day:
    call: time_get_current_time
    with: {timezone: =timezone}
    keep: =result.datetime[:10]
  file:
    value: =day + "-" + sub(r"[^\pL\pN]+", "-", title.lower()).strip("-") + ".md"
  existing:
    call: filesystem_list_directory
    with: {path: =notes}
  is_new:
    check: =f"[FILE] {file}" not in lines(existing.content)
    message: =f"{file} exists already. Choose another title."
  staged_before:
    call: git_diff_staged
    with: {repo_path: =notes}
  nothing_else_staged:
    check: ="diff --git" not in staged_before
    message: Other changes are staged, and would go into this commit. Commit or unstage them first.
  written:
    call: filesystem_write_file
    with:
      path: =f"{notes}/{file}"
      content: '=f"# {title}\n\n{reason}\n"'
  staged:
    call: git_add
    with: {repo_path: =notes, files: [=file]}
  committed:
    call: git_commit
    with:
      repo_path: =notes
      message: '=f"Decide: {title}"'
  remembered:
    call: memory_create_entities
    with:
      entities:
        - name: =title
          entityType: decision
          observations: [=reason, '=f"Decided on {day}, in {file}"']
output: {file: =file}
