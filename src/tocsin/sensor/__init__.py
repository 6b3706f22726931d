"""The pipeline as a long-running service: `tocsin watch`.

`sockets` and `privileges` come first, and `service` wires up the rest. In each round of the `loop`,
a source in `live` gives batches to the `intake`, which adds their summaries to the history. When
the `schedule` says so, `passes` runs the detectors over it and stores the incidents, and `delivery`
sends the changes to each destination. The `input_monitor` reports lost or unusable input. Other
threads run `maintenance`, which learns, `rematching` and the `health_server`.
"""
