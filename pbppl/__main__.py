"""`python -m pbppl`."""

from pbppl.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
