from . import bench as bench
from . import classroom as classroom
from . import decoder as decoder
from . import ffn as ffn
from . import figures as figures
from . import gpt as gpt
from . import kernels as kernels
from . import records as records
from . import simulator as simulator
from . import zeros as zeros
from .convert import sparsify as sparsify
from .decoder import Decoder as Decoder
from .ffn import SquaredReLUFFN as SquaredReLUFFN
from .ffn import make_ffn as make_ffn
from .sparse import SparseFFN as SparseFFN
from .sparse import sparse_down as sparse_down
from .zeros import sparsity as sparsity
from .zeros import track_sparsity as track_sparsity

__version__: str
