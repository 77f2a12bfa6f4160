"""A lending library's REST service, independent of toolplait. Run it with `uvicorn service:app`."""

from typing import Annotated

from fastapi import FastAPI, HTTPException, Query
from pydantic import BaseModel

PAGE_SIZE = 3
MAX_RENEWALS = 2

app = FastAPI(title="Lending library", generate_unique_id_function=lambda route: route.name)


class Member(BaseModel):
    id: str
    name: str


class Loan(BaseModel):
    id: str
    member_id: str
    title: str
    renewals: int = 0


class LoanPage(BaseModel):
    loans: list[Loan]
    next_cursor: str | None


MEMBERS = [Member(id="M-101", name="Ines"), Member(id="M-102", name="Omar"), Member(id="M-103", name="Wen")]
BORROWED = {
    "M-101": ["Emma", "Dracula", "Middlemarch", "Ivanhoe", "Persuasion", "Walden", "Candide"],
    "M-102": ["Frankenstein", "Kidnapped", "Beowulf", "Ulysses"],
    "M-103": ["Hamlet", "Nostromo", "Villette", "Erewhon", "Lolly Willowes"],
}
loans: dict[str, Loan] = {}


@app.get("/members")
def find_member(name: Annotated[str, Query(description="A first name.")]) -> Member:
    """Find a member by name."""
    for member in MEMBERS:
        if member.name.casefold() == name.casefold():
            return member
    raise HTTPException(404, "No member has that name. Ask how it is spelt.")


@app.get("/members/{member_id}/loans")
def list_loans(
    member_id: str, cursor: Annotated[str | None, Query(description="The last page's next_cursor.")] = None
) -> LoanPage:
    """List the books that a member has out, a page at a time."""
    remaining_loans = [
        loan for loan in loans.values() if loan.member_id == member_id and f"after-{loan.id}" > (cursor or "")
    ]
    page = remaining_loans[:PAGE_SIZE]
    return LoanPage(loans=page, next_cursor=f"after-{page[-1].id}" if len(remaining_loans) > PAGE_SIZE else None)


@app.get("/loans/{loan_id}")
def get_loan(loan_id: str) -> Loan:
    """Get one loan."""
    if loan_id not in loans:
        raise HTTPException(404, "There is no such loan. List the member's loans for their ids.")
    return loans[loan_id]


@app.post("/loans/{loan_id}/renewals")
def renew_loan(loan_id: str) -> Loan:
    """Renew a loan."""
    loan = get_loan(loan_id)
    if loan.renewals >= MAX_RENEWALS:
        raise HTTPException(409, "This loan cannot be renewed again. The book has to come back.")
    loan.renewals += 1
    return loan


@app.post("/reset", status_code=204)
def reset() -> None:
    """Put the loans back as they were at the start."""
    loans.clear()
    for member_id, titles in BORROWED.items():
        for title in titles:
            loan = Loan(id=f"L-{2001 + len(loans)}", member_id=member_id, title=title)
            loans[loan.id] = loan


reset()
