"""The edits that steps and lowerings share."""
