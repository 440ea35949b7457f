"""`python -m bayesdml`."""

import sys

from bayesdml.cli import main

if __name__ == "__main__":
    sys.exit(main())
