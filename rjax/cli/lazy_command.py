"""A Click command that imports JAX and MuJoCo only after it has been selected."""

import functools
import pkgutil
from typing import Any

import click

from rjax.cli.process_setup import configure_logging, enable_compilation_cache, limit_xla_threads
from rjax.options import OptionField, format_flag, get_option_type

_METAVARS = {int: "N", float: "X", str: "NAME"}


class LazyCommand(click.Command):
    """A command whose options are declared next to its implementation.

    Args:
        options_path: The "module:NAME" of the command's `OptionFields`.
        accepts_lists: Whether values stay strings, which a sweep parses as lists or ranges.
    """

    def __init__(
        self, *args: Any, options_path: str = "", accepts_lists: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._options_path, self._accepts_lists = options_path, accepts_lists

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        *explicit_params, help_option = super().get_params(ctx)
        return [*explicit_params, *self._declared_options, help_option]

    def invoke(self, ctx: click.Context) -> Any:
        configure_logging()
        enable_compilation_cache()
        limit_xla_threads()
        return super().invoke(ctx)

    @functools.cached_property
    def _declared_options(self) -> list[click.Option]:
        fields = pkgutil.resolve_name(self._options_path) if self._options_path else {}
        return [self._make_option(name, field) for name, field in fields.items()]

    def _make_option(self, name: str, field: OptionField) -> click.Option:
        """An option that the user omits is `None`, since its default depends on other options."""
        value_type, help_text = get_option_type(field), field.metadata["help"]
        if value_type is bool:
            flags = f"{format_flag(name)}/{format_flag(f'no_{name}')}"
            help_text += "  [on]" if field.default else "  [off]"
            return click.Option([flags], is_flag=True, default=None, help=help_text)
        if field.default is not None:
            help_text += f"  [{field.default}]"
        # Integers are parsed as floats, so that 3e6 is accepted, and are validated later.
        parsed_type = str if self._accepts_lists or value_type is str else float
        return click.Option(
            [format_flag(name)],
            type=parsed_type,
            metavar=_METAVARS[value_type],
            default=None,
            help=help_text,
        )
