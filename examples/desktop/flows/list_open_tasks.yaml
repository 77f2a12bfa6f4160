name: list_open_tasks
description: List the unticked "- [ ]" items in all Markdown notes, by file. Do not use it to read a note.
input:
  notes: {type: string, description: The absolute path of the notes folder.}
steps:
  paths:
    call: filesystem_search_files
    with: {path: =notes, pattern: "**/*.md"}
    keep: =[path for path in lines(text) if path.endswith(".md")]
  tasks:
    for: path in paths
    call: filesystem_read_text_file
    with: {path: =path}
    keep: =findall(r"(?m)^\s*[-*] \[ \] (.*\S)", text)
output: >-
  ={path.removeprefix(notes).lstrip("/"): found for path, found in zip(paths, tasks) if len(found) > 0}
