import os

import pytest


def lacking(cause):
    """A test skips without its download or its browser, but in CI that must not pass."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(cause)
