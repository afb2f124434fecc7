import sys

from torchlink.launcher import main

sys.exit(main())
