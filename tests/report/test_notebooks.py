import json
import re
from pathlib import Path

import nbformat
import pytest
from support import sampled

from notebooks.execute import executed

ROOT = Path(__file__).parents[2]
BRIEFLY = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from ast_tools.report.measure import benchmark
from ast_tools.report.measure import timing
timing.SECONDS_EACH = benchmark.INTERPRETER_SECONDS = 0.01
"""

NOTEBOOKS = {path.stem: path for path in sorted(ROOT.glob("notebooks/*.ipynb"))}


def kinds_of_output(notebook):
    """Asserts that the notebook is fit to publish."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
    texts = [o.get("text") or o.data.get("text/html") or o.data["text/plain"] for o in outputs]
    assert not re.search(r"(?<![\w<])/\w+/\w+|ipykernel_|u001b", json.dumps(texts))
    return {kind for output in outputs for kind in output.get("data", ())}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_it_is_stored_with_its_outputs(name):
    assert "text/html" in kinds_of_output(nbformat.read(NOTEBOOKS[name], as_version=4))


@pytest.mark.parametrize("name", sampled(NOTEBOOKS, 0, always=("prange", "sections")))
def test_it_runs_to_outputs_like_those_stored(name):
    notebook = nbformat.read(NOTEBOOKS[name], as_version=4)
    stored = kinds_of_output(notebook)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(BRIEFLY))
    assert "text/html" in stored == kinds_of_output(executed(notebook))
