import sys

from torchlink.cli import main

sys.exit(main())
