name: log_in
description: Test that a user can log in to a site, and show the page that follows. The browser is closed afterwards.
input:
  url: string
  user: string
  password: {type: string, secret: true}
  greeting: {type: string, description: Text that appears once the user is in.}
steps:
  opened:
    call: playwright_browser_navigate
    with: {url: =url}
  boxes:
    call: playwright_browser_snapshot
    keep: =findall(r'textbox "(?P<label>[^"]*)".*\[ref=(?P<ref>\w+)\]', text)
  has_form:
    check: =len(boxes) >= 2
    message: =f"{url} has no login form."
  named:
    call: playwright_browser_type
    with:
      target: =first(box.ref for box in boxes if matches("(?i)user|mail", box.label))
      text: =user
  sent:
    call: playwright_browser_type
    with:
      target: =first(box.ref for box in boxes if matches("(?i)password", box.label))
      text: =password
      submit: true
  arrived:
    call: playwright_browser_wait_for
    with: {text: =greeting}
    timeout: 20s
  picture:
    call: playwright_browser_take_screenshot
    with: {scale: css}
    keep: =first(block for block in blocks if block.type == "image")
output: {logged_in: true, page: =picture}
finally:
  closed:
    call: playwright_browser_close
tests:
  - name: it shows the page and closes the browser
    input: &login {url: https://shop.example.com, user: ada, password: correct horse, greeting: Welcome}
    mock: &browser
      playwright_browser_navigate: Done
      playwright_browser_snapshot: |
        - textbox "Email" [active] [ref=e3]
        - textbox "Password" [ref=e5]
      playwright_browser_type: Done
      playwright_browser_wait_for: Done
      playwright_browser_close: Closed
    replies:
      playwright_browser_take_screenshot:
        - blocks: [&image {type: image, data: aGVsbG8=, mimeType: image/png}]
    expect: {logged_in: true, page: *image}
    writes: &everything
      - playwright_browser_navigate
      - playwright_browser_type: {target: e3, text: ada}
      - playwright_browser_type: {target: e5, submit: true}
      - playwright_browser_close
  - name: the browser is closed when the login fails
    input: *login
    mock:
      <<: *browser
      playwright_browser_wait_for: {error: {code: timeout, message: Welcome did not appear.}}
    error: timeout
    writes: *everything
  - name: and when there is no form
    input: *login
    mock: {<<: *browser, playwright_browser_snapshot: '- heading "Not found"'}
    error: {code: check_failed, message: has no login form}
    writes: [playwright_browser_navigate, playwright_browser_close]
