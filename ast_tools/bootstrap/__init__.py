"""`python -m ast_tools run` puts this folder on `PYTHONPATH`. It must hold no other module."""
