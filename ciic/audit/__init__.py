"""The audit: does each word of a caption depend on its own object, or on the objects nearby?

`ciic.audit` is this package and can also be called; see `black_box.audit`.
"""

import sys
import types
from typing import Any


class _Callable(types.ModuleType):
    def __call__(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        from .black_box import audit

        return audit(*arguments, **options)


sys.modules[__name__].__class__ = _Callable
