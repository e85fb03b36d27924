"""Python imports this as it starts, in each process of `python -m ast_tools run`."""

import importlib.machinery
import importlib.util
import json
import os
import sys

_FOLDER = os.path.dirname(__file__)


def _load(name: str, folders: "list[str]") -> None:
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec and spec.loader:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _start() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != _FOLDER]
    settings = json.loads(os.environ.get("AST_TOOLS_RUN", "{}"))
    if settings.get("prefix") == sys.prefix:  # A child may be the Python of another environment.
        if "ast_tools" not in sys.modules:  # It need not be on the script's path.
            _load("ast_tools", [os.path.dirname(os.path.dirname(_FOLDER))])
        from ast_tools.launcher.installation import install

        install()
        if "profile" in settings:
            from ast_tools.report.profile import start

            start(**settings["profile"])
    _load("sitecustomize", sys.path)  # the one that this file hides, if there is one


if __name__ == "sitecustomize":
    _start()
