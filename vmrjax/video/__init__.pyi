from .containers import open_video as open_video
from .encoders.encoder import Encoder as Encoder
from .encoders.encoding import Extractor as Extractor
from .encoders.video_files import VideoFiles as VideoFiles
from .library import read_library as read_library
from .pictures import read_picture as read_picture
