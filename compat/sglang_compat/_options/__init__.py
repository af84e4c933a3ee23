"""What options, flags and variables mean in each release, and their translation."""

from .translation import (
    Translator,
    adapt_sglang_server_args_kwargs,
    announce,
    source_release,
    translate,
)
from .translation.argv_in import Argument, FlagError, FlagReader, read_arguments, split
from .translation.argv_out import flag_words, for_command_line
from .translation.flag_values import parse_values
from .translation.inputs import as_words, checked_options, checked_variables, passthrough_names
from .translation.problems import unknown_option
from .translation.result import Change, Translation
from .translation.settings import default_changes, identical, translate_settings
from .translation.value_types import plain_copy, types_of
