"""The `unscathed` command."""

import sys

from unscathed.harness.cli import file_commands


def main() -> None:
    # Importing typer takes longer than comparing a gigabyte.
    if sys.argv[1:] and sys.argv[1] in file_commands.PURPOSES:
        file_commands.run(sys.argv[1], sys.argv[2:])
    from unscathed.harness.cli.commands import app

    app(prog_name="unscathed")


if __name__ == "__main__":
    main()
