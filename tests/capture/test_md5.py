from hashlib import md5

import numpy as np

from tocsin.capture.md5 import hex_digests


def test_digests_are_the_standard_librarys_at_every_length():
    content = np.random.default_rng(0).bytes(300)
    starts, ends = np.full(250, 7), 7 + np.arange(250)
    found = hex_digests(np.frombuffer(content, np.uint8), starts, ends)
    assert found.to_list() == [md5(content[7:end]).hexdigest() for end in ends]
