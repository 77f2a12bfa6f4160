import sys

from toolplait.cli.main import main

sys.exit(main())
