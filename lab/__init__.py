"""A lab for text-to-image GANs and image captioning on one shared text encoder.

`__init__.pyi` lists the whole public interface. Names load on first use, so importing the package loads no torch.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
