name: compare_local_times
description: >-
  Show a time of day in several time zones, and whether it falls in office hours everywhere. Do not use it for a date
  other than today.
input:
  time: {type: string, pattern: '^\d\d:\d\d$', description: 'In 24 hours, such as "16:30".'}
  timezone: {type: string, description: 'Where it is that time, such as "Europe/Berlin".'}
  others: {type: array, items: {type: string}, minItems: 1, description: The other time zones.}
steps:
  local:
    for: zone in others
    call: time_convert_time
    with: {source_timezone: =timezone, time: =time, target_timezone: =zone}
    keep: =result.target.datetime[11:16]
output:
  times: =dict(zip(others, local))
  in_office_hours: =all("09:00" <= each < "18:00" for each in [time, *local])
