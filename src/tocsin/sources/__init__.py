"""From paths to batches of records. Start at `reading.read_batches`, which takes these steps:

1. `inputs` lists the files, and `opening` unpacks them into streams.
2. `recognition` tells each stream's format by its content.
3. The format's module in `readers` makes batches. Logs are parsed by `tabular` and exports by
   `netflow`, and their one-way records go through `stitching`.
4. `duplicates` drops what an earlier input had, and `traffic_filter` what was not asked for.
"""
