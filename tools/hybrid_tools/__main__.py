import sys

from hybrid_tools.cli import main

sys.exit(main())
