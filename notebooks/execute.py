"""Run the notebooks, or those that are named, and store their outputs: `make notebooks`."""

import os
import re
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).absolute().parent
# A refusal or a warning names the temporary file that IPython keeps a cell in.
CELL_FILE = re.compile(r"[^\s\"']*ipykernel_\d+/\d+\.py")


def executed(notebook):
    """Run every cell in a new kernel, with an empty cache so that compile times are real."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "AST_TOOLS_CACHE_DIR": folder, "IPYTHONDIR": folder}
        environment.pop("MPLBACKEND", None)
        client = NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
        manager = client.create_kernel_manager()
        manager.transport, manager.ip = "ipc", os.path.join(folder, "kernel")  # no open port
        client.execute(cwd=folder, env=environment)
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            if "text" in output:
                output.text = CELL_FILE.sub("<cell>", output.text)
    return notebook


if __name__ == "__main__":
    for path in sys.argv[1:] or sorted(FOLDER.glob("*.ipynb")):
        print(Path(path).name, flush=True)
        nbformat.write(executed(nbformat.read(path, as_version=4)), path)
