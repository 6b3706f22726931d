"""Feeds the parsers of logins, SMB, DCE-RPC, LDAP and announcements damaged messages.

python -m benchmarks.fuzz_messages [--seconds 300] [--seed 0]
"""

import argparse
import faulthandler
import os
import time
from itertools import count

_HANG = 300  # Seconds for one seed. The first has to compile.


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ["NUMBA_BOUNDSCHECK"] = "1"  # Numba reads it when it is imported.
    from tests.capture.lan.test_parsers import NAMES, hostile, parse, same

    fed, started = 0, None
    for seed in count(arguments.seed):
        faulthandler.dump_traceback_later(_HANG, exit=True)
        for name in NAMES:
            protocol, messages = hostile(name, seed, copies=1000)
            fed += len(messages.rows)
            try:
                cuts = [len(messages.rows) * (1 + seed % 7) // 8]
                assert same(parse(protocol, messages), parse(protocol, messages, cuts))
            except Exception as error:
                error.add_note(f'Repeat it with --seed {seed}. The dialogue is "{name}".')
                raise
        started = started or time.monotonic()
        if time.monotonic() - started > arguments.seconds:
            print(f"No fault in {seed - arguments.seed + 1:,} seeds and {fed:,} messages.")
            return


if __name__ == "__main__":
    main()
