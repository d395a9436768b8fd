"""`make test` puts this on the path of every Python process that the tests start.

Looking for cycles among torch's modules, on import and at exit, is a quarter of each start.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
