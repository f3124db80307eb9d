import sys

from testrunner.cli.main import main

sys.exit(main())
