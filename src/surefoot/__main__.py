"""`python -m surefoot`."""

import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]  # It is the working folder, which may be someone else's run.
    from surefoot.cli.main import main

    main()
