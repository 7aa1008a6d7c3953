"""A sandbox between a real handler and its upstreams, which fails the way production does.

The public names are in __init__.pyi. Each loads on first use, as `toolrig check` needs none.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
