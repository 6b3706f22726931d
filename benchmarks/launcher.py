"""Runs its arguments as a command, and prints its seconds, processor seconds and peak megabytes.

A process's peak memory starts from its parent's, so the parent must be as small as this.
"""

import os
import sys
import time

if __name__ == "__main__":
    silenced = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    started = time.perf_counter()
    process = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=silenced)
    _, status, usage = os.wait4(process, 0)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)
    sys.exit(os.waitstatus_to_exitcode(status))
