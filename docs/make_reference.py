"""Generates reference.md from the definitions of the commands."""

from pathlib import Path

import click

from rjax.cli.commands import cli

PAGE_HEADER = """\
# Reference: commands and options

`python docs/make_reference.py` writes this page. A default is that of PPO on a CPU;
[usage](usage.md) says what else has its own, and [the formats](formats.md) have a page too.
"""
TABLE_HEADER = "| option | default | meaning |\n|---|---|---|\n"


def render_reference() -> str:
    """Returns the page. Options that a command shares with `transfer` are listed only once."""
    transfer_rows = format_option_rows(cli.commands["transfer"])
    sections = [PAGE_HEADER]
    for name, command in cli.commands.items():
        sections += render_command(name, command, {} if name == "transfer" else transfer_rows)
    return "\n".join(sections)


def render_command(name: str, command: click.Command, transfer_rows: dict[str, str]) -> list[str]:
    """Returns a command's paragraphs, with a table of the options not in `transfer_rows`."""
    arguments = command.collect_usage_pieces(click.Context(command))[1:]
    usage = " ".join(["rjax", name, *arguments])
    paragraphs = [f"## {name}\n", f"    {usage}\n", f"{command.get_short_help_str(100)}\n"]

    rows = format_option_rows(command)
    shared_flags = [flag for flag, row in rows.items() if row == transfer_rows.get(flag)]
    if len(shared_flags) > len(transfer_rows) / 2:
        missing_flags = [flag for flag in transfer_rows if flag not in rows]
        exceptions = f", except {', '.join(missing_flags)}" if missing_flags else ""
        paragraphs.append(f"It has the options of `transfer`{exceptions}.\n")
    elif shared_flags:
        paragraphs.append(f"As for `transfer`: {', '.join(shared_flags)}.\n")
    if own_rows := [row for flag, row in rows.items() if flag not in shared_flags]:
        paragraphs.append(TABLE_HEADER + "".join(own_rows))
    return paragraphs


def format_option_rows(command: click.Command) -> dict[str, str]:
    """Returns the Markdown table row of each option except --help, by its flag."""
    rows = {}
    for option in command.get_params(click.Context(command))[:-1]:
        if isinstance(option, click.Option):
            description, _, default = str(option.help).partition("  [")
            usage = "/".join(option.opts + option.secondary_opts)
            if option.metavar:
                usage += f" {option.metavar}"
            default = default.removesuffix("]")
            rows[f"`{option.opts[0]}`"] = f"| `{usage}` | {default} | {description} |\n"
    return rows


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(render_reference(), encoding="utf-8")
