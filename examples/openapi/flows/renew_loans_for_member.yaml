name: renew_loans_for_member
description: >-
  Find the member by name, list the loans (all pages) and then renew each loan. It replaces separate calls to
  library_find_member, library_list_loans and library_renew_loan. Do not use it for just some of them, since
  it calls library_renew_loan for every one.
input:
  name: {type: string, description: A first name.}
steps:
  member:
    call: library_find_member
    with: {name: =name}
  loans:
    call: library_list_loans
    with: {member_id: =member.id}
    again:
      while: =result.next_cursor is not None
      with: {cursor: =result.next_cursor}
    keep: =[item for page in results for item in page.loans]
  renewed:
    for: loan in loans
    call: library_renew_loan
    with: {loan_id: =loan.id}
output:
  renewed: =renewed
