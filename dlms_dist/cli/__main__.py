"""``python -m dlms_dist.cli``, the same as ``dlms``."""

import sys

from dlms_dist.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
