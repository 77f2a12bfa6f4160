name: export_notion
description: Export a Notion page, or any block, and all that is nested in it as Markdown. It does not enter sub-pages.
input:
  block_id: string
  depth: {type: integer, default: 0, minimum: 0, description: How far to indent.}
steps:
  children:
    call: notion_API_get_block_children
    with: {block_id: =block_id, page_size: 100}
    again: {while: =result.has_more, with: {start_cursor: =result.next_cursor}}
    keep: =[block for page in results for block in page.results]
  marks:
    value: {heading_1: "# ", heading_2: "## ", heading_3: "### ", bulleted_list_item: "- ", numbered_list_item: "1. "}
  parts:
    for: block in children
    steps:
      words:
        value: ="".join(part.plain_text for part in block[block.type].get("rich_text", []))
      nested:
        if: =block.has_children and block.type != "child_page"
        call: export_notion
        with: {block_id: =block.id, depth: =depth + 1}
        else: ""
    output: ="  " * depth + marks.get(block.type, "") + (words or block[block.type].get("title", "")) + "\n" + nested
output: ="".join(parts)
tests:
  - name: pages and nested blocks come out in order
    input: {block_id: page}
    replies:
      notion_API_get_block_children:
        - with: {block_id: page}
          value:
            results:
              - {id: a, type: heading_1, has_children: false, heading_1: {rich_text: [{plain_text: Plan}]}}
              - id: b
                type: bulleted_list_item
                has_children: true
                bulleted_list_item: {rich_text: [{plain_text: "Ship "}, {plain_text: it}]}
            has_more: true
            next_cursor: more
        - with: {block_id: page, start_cursor: more}
          value: {results: [{id: c, type: child_page, has_children: true, child_page: {title: Notes}}], has_more: false}
        - with: {block_id: b}
          value:
            results: [{id: d, type: paragraph, has_children: false, paragraph: {rich_text: [{plain_text: On Friday}]}}]
            has_more: false
    expect: |
      # Plan
      - Ship it
        On Friday
      Notes
