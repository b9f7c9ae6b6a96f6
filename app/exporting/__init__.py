"""The parts of `export`: a file for each format, the pictures to try it on, the check, and the way into place."""
