# The recording and the baseline were written by the previous release, on the starter project. Do not regenerate them.
cases:
  - {name: found, input: "What is task T-204 about?", tools: [get_task], answer: offsite}
  - {name: missing, input: "What is task T-999 about?", tools: [get_task]}
plans:
  - task: What is task {task_id} about?
    steps:
      task: {call: get_task, with: {task_id: =task_id}}
    answer: =task.title
