import math
import struct

import numba
import numpy as np
import pytest

from ast_tools import jit, unroll_by
from ast_tools.backend import captured
from ast_tools.backend.header import format_header
from ast_tools.compiler.options import Options

pytestmark = pytest.mark.quick


def test_reads_as_a_module_written_by_hand():
    bindings = {"xp": np, "root": math.sqrt, "many": numba.prange, "LIMIT": math.inf, "N": (1, "a")}
    assert format_header(
        "Summary.", "f", bindings, "native", Options(), {"compiler"}, []
    ).splitlines() == [
        '"""Summary."""',
        "",
        "import math",
        "from math import sqrt as root",
        "",
        "import numpy as xp",
        "from numba import prange as many",
        "",
        "from ast_tools.backend import compiler as compiler_",
        "",
        "LIMIT = math.inf",
        'N = (1, "a")',
        "",
        'native = compiler_(fastmath=False, boundscheck=False, error_model="python")',
        "",
        "",
    ]


VALUES = [
    -0.0, -math.inf, -math.nan, 1e-320, complex(-0.0, 1), 2**64 - 1, True, None, b"\xff", 'q"\n',
    "é\\", (), (1,), ((1, 2.0), np.int8(3)), np.float32(0.1), np.float32(-0.0), np.float64(0.1),
    np.uint64(2**64 - 1), np.longlong(1), np.bool_(True), np.timedelta64(1, "s"), np.complex64(1),
    np.arange(3), np.dtype("f4"), np.float32, np.add, np.linalg, np.random.rand, tuple(range(500)),
]  # fmt: skip


@pytest.mark.parametrize("value", VALUES, ids=range(len(VALUES)))
def test_values_come_back_exactly(value):
    held, taken = [], {"np", "complex"}
    text = format_header('A "summary" \\', "f", {"value": value}, "native", Options(), taken, held)
    namespace = {}
    exec(text, namespace)
    found = namespace["value"]
    assert found is value or repr(found) == repr(value)
    assert isinstance(value, np.integer) or type(found) is type(value)
    if type(value) is float:
        assert struct.pack("d", found) == struct.pack("d", value)
    assert max(map(len, text.splitlines())) <= 100


def test_source_runs_on_its_own_and_keeps_closures_apart():
    def make(table):
        def pick(i):
            return table[i]

        @unroll_by(2)
        def total(n):
            result = 0
            for i in range(n):
                result += pick(i) + table[0]
            return result

        return total

    kernels = [make(np.array([1, 2, 3])), make(np.array([10, 20, 30]))]
    texts = [kernel.source(3) for kernel in kernels]
    for text, answer in zip(texts, (9, 90), strict=True):
        namespace = {}
        exec(text, namespace)
        assert namespace["total"](3) == answer
        assert "0x" not in text and __file__ not in text
    assert kernels[0].source(3) == texts[0]


def test_options_are_shown():
    text = jit(fastmath={"contract"}, error_model="numpy")(lambda a: a).source()
    assert 'fastmath={"contract"}, boundscheck=False, error_model="numpy"' in text


def test_a_value_from_another_process():
    with pytest.raises(LookupError, match="assign `table`"):
        captured("unknown", "table")
