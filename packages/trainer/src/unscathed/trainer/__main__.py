import sys

from unscathed.trainer.cli import main

sys.exit(main())
