"""Cross-population polygenic scores (XP-Bayes and XP-BLUP) in Hail."""

import lazy_loader

from . import logs

# Importing Hail takes seconds, which `hail-xpblup --help` should not pay, so the names in __init__.pyi load on
# first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

logs.add_default_handler()
