# Called before each case. A tool that writes runs only if there is a reset and its case names it.
reset: reset_board

# What a model is asked, and what has to be true afterwards.
cases:
  - name: title
    family: lookup
    input: What is task T-204 about?
    tools: [get_task]
    arguments: {get_task: {task_id: T-204}}
    max_calls: 1
    answer: offsite
  - name: ada
    family: overview
    input: What is Ada working on?
    tools: [find_person, list_tasks, get_task]
    max_calls: 5
    answer: [login page, release notes, certificate]
  - name: bao
    family: overview
    input: What is Bao working on?
    tools: [find_person, list_tasks, get_task]
    max_calls: 4
    answer: [offsite, budget]
  - name: ada_to_bao
    family: handover
    input: Give all of Ada's tasks to Bao.
    tools: [find_person, list_tasks, assign_task]
    arguments: {assign_task: {person_id: P-102}}
    state:
      - call: list_tasks
        with: {person_id: P-102}
        check: =len(result.task_ids) == 5
  - name: bao_to_cleo
    family: handover
    input: Give all of Bao's tasks to Cleo.
    tools: [find_person, list_tasks, assign_task]
    state:
      - call: list_tasks
        with: {person_id: P-103}
        expect: {task_ids: [T-204, T-205, T-206]}
  - name: hours
    family: no_tool
    input: How many hours are 3 working days of 8 hours?
    tools: []
    answer: 24

# Only for scripted, the mock model: how to do each kind of task. A real model needs none of this.
plans:
  - task: What is task {task_id} about?
    steps:
      task: {call: get_task, with: {task_id: =task_id}}
    answer: =task.title
  # No workflow does this yet, so workflow mode fails these cases.
  - task: What is {name} working on?
    steps:
      person: {call: find_person, with: {name: =name}}
      listed: {call: list_tasks, with: {person_id: =person.id}}
      tasks: {for: id in listed.task_ids, call: get_task, with: {task_id: =id}}
    answer: ="; ".join(task.title for task in tasks)
  - task: Give all of {giver}'s tasks to {taker}.
    steps:
      old: {call: find_person, with: {name: =giver}}
      new: {call: find_person, with: {name: =taker}}
      listed: {call: list_tasks, with: {person_id: =old.id}}
      moved: {for: id in listed.task_ids, call: assign_task, with: {task_id: =id, person_id: =new.id}}
    answer: =f"{taker} has taken over {len(moved)} tasks."
    workflow:
      call: hand_over_tasks
      with: {giver: =giver, taker: =taker}
      answer: =f"{taker} has taken over {len(result.moved)} tasks."
  - task: How many hours are {days:number} working days of {hours:number} hours?
    answer: =f"{days * hours} hours."
