"""`python -m toprecs`."""

import sys

from toprecs.cli import main

sys.exit(main())
