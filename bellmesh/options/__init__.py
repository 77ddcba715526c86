"""Each command's options, written once for Python, the command line, job files and a run's identity."""
