"""This package holds the analyses, which answer questions about the IR and never change it."""
