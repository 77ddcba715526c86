"""Model files and logs: `formats.py` lists the formats of models, and `sheet.py` reads any CSV file."""
