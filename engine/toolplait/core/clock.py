"""The wall clock for stored timestamps, expiry, retention and rate windows.

Call it as `clock.get_time()`. Tests replace the attribute, which `from ... import get_time` would not see.
"""

import time
from collections.abc import Callable

# Bound directly, because a wrapper function would add a Python call to the hot path.
get_time: Callable[[], float] = time.time
