"""Threat intelligence: the indicators in the user's feeds, and looking traffic up in them.

`loading` opens the files. `lists`, `tables` and `documents` read the entries of each format,
`indicators` turns those into one form, and `index` finds values among them.
"""
