"""`python -m narrownet`."""

import sys

from narrownet.cli.main import main

sys.exit(main())
