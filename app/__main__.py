"""`python -m toprecs`."""

import sys

from toprecs.cli.main import main

sys.exit(main())
