# The public names. Type checkers read this file, and so does __init__.py, which imports each name
# on first use. To publish a name, add a line here. The `as` marks it as exported.

from typing import Any

from ast_tools.combinators import Blocks as Blocks
from ast_tools.combinators import Concatenate as Concatenate
from ast_tools.combinators import Overlap as Overlap
from ast_tools.combinators import Overwrite as Overwrite
from ast_tools.combinators import Reduce as Reduce
from ast_tools.combinators import Scan as Scan
from ast_tools.common import exec_def_in_file as exec_def_in_file
from ast_tools.common import exec_in_file as exec_in_file
from ast_tools.common import exec_str_in_file as exec_str_in_file
from ast_tools.common import gen_free_name as gen_free_name
from ast_tools.common import gen_free_prefix as gen_free_prefix
from ast_tools.common import get_ast as get_ast
from ast_tools.common import get_cst as get_cst
from ast_tools.common import is_free_name as is_free_name
from ast_tools.common import is_free_prefix as is_free_prefix
from ast_tools.common import to_source as to_source
from ast_tools.declarations import effects as effects
from ast_tools.decorators import collapse as collapse
from ast_tools.decorators import cutoff as cutoff
from ast_tools.decorators import flatten as flatten
from ast_tools.decorators import fuse as fuse
from ast_tools.decorators import fuse_tiles as fuse_tiles
from ast_tools.decorators import jit as jit
from ast_tools.decorators import optimize as optimize
from ast_tools.decorators import parallel_sections as parallel_sections
from ast_tools.decorators import peel as peel
from ast_tools.decorators import reorder as reorder
from ast_tools.decorators import skew as skew
from ast_tools.decorators import specialize as specialize
from ast_tools.decorators import split as split
from ast_tools.decorators import stage as stage
from ast_tools.decorators import tile as tile
from ast_tools.decorators import tile_map as tile_map
from ast_tools.decorators import time_tile as time_tile
from ast_tools.decorators import unroll_by as unroll_by
from ast_tools.decorators import unswap as unswap
from ast_tools.decorators import vectorize as vectorize
from ast_tools.distributed import distribute as distribute
from ast_tools.dropin import guvectorize as guvectorize
from ast_tools.dropin import njit as njit
from ast_tools.dropin import prange as prange
from ast_tools.errors import DependenceError as DependenceError
from ast_tools.errors import GuardError as GuardError
from ast_tools.errors import GuardWarning as GuardWarning
from ast_tools.errors import RaceWarning as RaceWarning
from ast_tools.errors import SourceError as SourceError
from ast_tools.errors import TransformError as TransformError
from ast_tools.errors import UnsupportedError as UnsupportedError
from ast_tools.kernel import Kernel as Kernel
from ast_tools.launcher.installation import install as install
from ast_tools.macros import fork as fork
from ast_tools.macros import inline as inline
from ast_tools.macros import section as section
from ast_tools.macros import unroll as unroll
from ast_tools.packed import Packed as Packed
from ast_tools.packed import PackedArray as PackedArray
from ast_tools.packed import bitcast as bitcast
from ast_tools.packed import pack as pack
from ast_tools.passes.trees import to_module as to_module
from ast_tools.report.measure.autotuner import tune as tune
from ast_tools.report.measure.benchmark import compare as compare
from ast_tools.report.measure.progress_bar import progress as progress
from ast_tools.runtime.sync import Barrier as Barrier
from ast_tools.runtime.sync import Signal as Signal
from ast_tools.stack import SymbolTable as SymbolTable

__version__: str

def __getattr__(name: str) -> Any: ...  # submodules, such as `ast_tools.ops`
