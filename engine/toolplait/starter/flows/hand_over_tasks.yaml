name: hand_over_tasks
description: Give all of one person's tasks to another. Do not use it for a single task.
input:
  giver: {type: string, description: 'A first name, such as "Ada".'}
  taker: {type: string, description: 'A first name, such as "Bao".'}
steps:
  # These two do not depend on each other, so they run at the same time.
  old_owner:
    call: find_person
    with: {name: =giver}
  new_owner:
    call: find_person
    with: {name: =taker}
  tasks:
    call: list_tasks
    with: {person_id: =old_owner.id}
  moved:
    for: task_id in tasks.task_ids
    call: assign_task
    with: {task_id: =task_id, person_id: =new_owner.id}
output:
  moved: =[task.id for task in moved]
tests:
  - input: {giver: Ada, taker: Bao}
    mock:
      find_person: {id: P-1, name: Ada}
      list_tasks: {task_ids: [T-1]}
      assign_task: {id: T-1, title: Test, owner_id: P-1}
    expect: {moved: [T-1]}
