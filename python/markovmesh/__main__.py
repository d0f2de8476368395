"""`python -m markovmesh`, which is the `markovmesh` command."""

import sys

from ._cli import main

if __name__ == "__main__":
    sys.exit(main())
