reset: library_reset

cases:
  - name: title
    family: lookup
    input: Which book is loan L-2003?
    tools: [library_get_loan]
    max_calls: 1
    answer: Middlemarch
  - name: ines
    family: renewal
    input: Renew all of Ines's books.
    tools: [library_find_member, library_list_loans, library_renew_loan]
    max_calls: 11
    # The first book, and one on the last page.
    state:
      - {call: library_get_loan, with: {loan_id: L-2001}, expect: {renewals: 1}}
      - {call: library_get_loan, with: {loan_id: L-2007}, expect: {renewals: 1}}
  - name: wen
    family: renewal
    input: Renew all of Wen's books.
    tools: [library_find_member, library_list_loans, library_renew_loan]
    max_calls: 8
    state:
      - {call: library_get_loan, with: {loan_id: L-2016}, expect: {renewals: 1}}
      - {call: library_get_loan, with: {loan_id: L-2011}, expect: {renewals: 0}}

# Only for scripted, the stand-in. A real model needs none of this.
plans:
  - task: Which book is loan {loan_id}?
    steps:
      loan: {call: library_get_loan, with: {loan_id: =loan_id}}
    answer: =loan.title
  - task: Renew all of {name}'s books.
    steps:
      member: {call: library_find_member, with: {name: =name}}
      loans:
        call: library_list_loans
        with: {member_id: =member.id}
        again: {while: =result.next_cursor, with: {cursor: =result.next_cursor}}
        keep: =flatten([page.loans for page in results])
      renewed: {for: loan in loans, call: library_renew_loan, with: {loan_id: =loan.id}}
    answer: =f"Renewed {len(renewed)} books."
