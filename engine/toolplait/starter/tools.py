"""An example task board, to be replaced by your own tools.

It is in memory, so each command starts with the same data.
"""

from pydantic import BaseModel
from toolplait import ToolError, tool


class Person(BaseModel):
    id: str
    name: str


class Task(BaseModel):
    id: str
    title: str
    owner_id: str


class TaskIds(BaseModel):
    task_ids: list[str]


PEOPLE = [Person(id="P-101", name="Ada"), Person(id="P-102", name="Bao"), Person(id="P-103", name="Cleo")]
TASKS: dict[str, Task] = {}


def fill_board() -> None:
    """Set `TASKS` to the example data."""
    rows = [
        ("T-201", "Fix the login page", "P-101"),
        ("T-202", "Write the release notes", "P-101"),
        ("T-203", "Renew the certificate", "P-101"),
        ("T-204", "Plan the offsite", "P-102"),
        ("T-205", "Review the budget", "P-102"),
        ("T-206", "Order new chairs", "P-103"),
    ]
    TASKS.update({task_id: Task(id=task_id, title=title, owner_id=owner) for task_id, title, owner in rows})


fill_board()


@tool(effect="read")
async def find_person(name: str) -> Person:
    """Find a member of the team by first name. Do not use it with an id.

    Args:
        name: Such as "Ada".
    """
    for person in PEOPLE:
        if person.name.lower() == name.lower():
            return person
    raise ToolError(f"Nobody is called {name!r}. The team is {', '.join(person.name for person in PEOPLE)}.")


@tool(effect="read")
async def list_tasks(person_id: str) -> TaskIds:
    """List the ids of a person's tasks. Do not use it with a name.

    Args:
        person_id: From find_person, such as P-101.
    """
    check_person(person_id)
    return TaskIds(task_ids=[task.id for task in TASKS.values() if task.owner_id == person_id])


@tool(effect="read")
async def get_task(task_id: str) -> Task:
    """Get a task's title and owner. Do not use it to search.

    Args:
        task_id: Such as T-201.
    """
    if task_id not in TASKS:
        raise ToolError(f"There is no task {task_id!r}. Call list_tasks for a person's tasks.")
    return TASKS[task_id]


@tool(effect="idempotent")
async def assign_task(task_id: str, person_id: str) -> Task:
    """Give a task to a person. Do not use it to create a task.

    Args:
        task_id: Such as T-201.
        person_id: The new owner, from find_person, such as P-102.
    """
    check_person(person_id)
    task = await get_task(task_id)
    task.owner_id = person_id
    return task


@tool(effect="idempotent", hidden=True)
async def reset_board() -> None:
    """Put the board back as it was, before an eval case. Do not offer it to a model."""
    fill_board()


def check_person(person_id: str) -> None:
    """Raise `ToolError` if `person_id` is unknown."""
    if all(person.id != person_id for person in PEOPLE):
        raise ToolError(f"There is no person {person_id!r}. Call find_person with a name to get the id.")
