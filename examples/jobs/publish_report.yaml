name: publish_report
description: Publish a Jira project's recently changed issues, by status, as a Confluence page. It replaces today's page.
input:
  project: string
  space: string
  days: {type: integer, default: 7, minimum: 1}
steps:
  title:
    value: =f"{project} report {today()}"
  issues:
    call: atlassian_jira_search
    with:
      jql: =f"project = {quote(project)} AND updated >= -{days}d ORDER BY key"
      fields: summary,status
      limit: 50
    again:
      while: =result.get("next_page_token") is not None
      with: {page_token: =result.next_page_token}
    keep: =[issue for page in results for issue in page.issues]
  pages:
    call: atlassian_confluence_search
    with:
      query: =f"type = page AND space = {quote(space)} AND title = {quote(title)}"
  by_status:
    value: =group_by(issues, "status.name")
  sections:
    for: status, group in by_status.items()
    value: >-
      =f"<h2>{html_escape(status)}</h2><ul>"
      + "".join(f"<li>{issue.key} {html_escape(issue.summary)}</li>" for issue in group)
      + "</ul>"
  saved:
    if: =len(pages) > 0
    call: atlassian_confluence_update_page
    with:
      page_id: =pages[0].id
      <<: &page
        title: =title
        content: ="".join(sections) or "<p>Nothing has changed.</p>"
        content_format: storage
    otherwise:
      call: atlassian_confluence_create_page
      with: {space_key: =space, <<: *page}
output:
  url: =saved.page.url
  created: =len(pages) == 0
  by_status: =count_by(issues, "status.name")
tests:
  - name: the first run of the day creates the page
    input: &shop {project: SHOP, space: ENG}
    now: 2027-01-04T09:00:00Z
    replies:
      atlassian_jira_search:
        - value: {issues: [{key: SHOP-1, summary: a < b, status: {name: Done}}], next_page_token: t}
        - with: {page_token: t}
          value: {issues: [{key: SHOP-2, summary: Ship, status: {name: Done}}]}
    mock:
      atlassian_confluence_search: []
      atlassian_confluence_create_page: {page: {url: https://wiki.example.com/1}}
    expect: {url: https://wiki.example.com/1, created: true, by_status: {Done: 2}}
    writes:
      - atlassian_confluence_create_page:
          title: SHOP report 2027-01-04
          content: <h2>Done</h2><ul><li>SHOP-1 a &lt; b</li><li>SHOP-2 Ship</li></ul>
  - name: a later run updates it
    input: *shop
    mock:
      atlassian_jira_search: {issues: []}
      atlassian_confluence_search: [{id: "77"}]
      atlassian_confluence_update_page: {page: {url: https://wiki.example.com/77}}
    writes:
      - atlassian_confluence_update_page: {page_id: "77", content: <p>Nothing has changed.</p>}
