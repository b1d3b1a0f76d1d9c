"""Video files: their ids, their frames, and clips cut from them.

`__init__.pyi` lists what research may ask for, through `video_extra`. Each is imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
