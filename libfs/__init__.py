"""Few-shot image classification with a library of frozen backbones.

Start with `FewShotClassifier`. Names load on first use, because torch and scikit-learn take seconds to import.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
