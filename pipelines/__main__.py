import sys
from pathlib import Path

# `python -m` puts the current folder first, where a user's `training.py` would hide our package.
sys.path.insert(0, str(Path(__file__).parents[1]))

from pipelines.cli import main

main()
