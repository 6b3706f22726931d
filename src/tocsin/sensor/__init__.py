"""The pipeline, left running.

`opening` and `privileges` come first, and `running` puts the rest together. In each round of the
`loop`, a source in `live` gives batches to the `intake`, which adds their summaries to the
`history`. `judging` finds incidents there, `stories` stores what has changed, and `delivery` sends
it to the `destinations`, the `webhook` and each `notifier`. The `input_monitor` notices blindness.
Beside the loop run `maintenance`, which learns, `rematching` and the `health_server`.
"""
