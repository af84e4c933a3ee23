"""Commands and variables in shell text, with the arrays and variables that hold flags."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from ..._base.files import UnreadableError
from ..._options.rules import is_sglang_variable
from ..branches import Block, Branch, is_within
from ..facts import EXPANDED, Fact, Item, Request, RouteUse, Syntax, Token, Unparsed, Variable, Word
from ..snippets import Place, Snippet, without_comment_lines
from .collector import Collector
from .fragments import END_OF_COMMAND, Fragment, Unseen, Use
from .shell_syntax import Command, ShellWord, split
from .variables import removable, unless_templated, variable, variables_in
from .vocabulary import MENTIONS, MENTIONS_A_LAUNCHER, TAKES_A_SCRIPT, flow_keys, route_in

_SHELL = Syntax("shell", "space", " ")
_MAX_QUOTING = 4  # levels of commands inside the quotes of other commands
_MAX_VALUES = 12  # of one variable, that are followed to its use
_IS_READ_LATER = re.compile(r"\.(sh|slurm|sbatch|env)\b|GITHUB_ENV|bashrc")
_PRINTS = frozenset(("echo", "printf"))
_SEARCHES = frozenset(("grep", "egrep", "pgrep", "pkill", "sed", "awk", "rg"))
_DECLARES = frozenset(("export", "declare", "local", "readonly", "typeset"))
_RUNS_ITS_INPUT = frozenset(("bash", "sh", "zsh", "dash", "ssh", "sbatch"))
_ONE_VARIABLE = re.compile(r'("?)\$(?:(\w+)|\{(\w+)(\[[@*]\])?(?::?-)?\})\1')
_SPREAD = re.compile(r"\$\{?[@*]|\[[@*]\]")
_NAMES = re.compile(r"(?<![\w-])[A-Za-z_]\w*")
# Text that may hold flags, or a command that is worth reading.
HOLDS_FLAGS = re.compile(r"(?:^|[\s'\"=+])--[a-z]|sglang[._]|sglang\s+serve")
HOLDS_A_COMMAND = re.compile(
    rf"{MENTIONS_A_LAUNCHER.pattern}|-sglang-|sglang[._]\w+[.=]|SGL\w{{0,80}}=|\bcurl\s"
)
# No program has such a name. `shlex.split`, Compose and `$FLAGS` take a line break for a space.
_GOES_ON = re.compile(r"--|\d+$")
_SETS_A_VARIABLE = frozenset(("env", "-e", "--env", "-x", "--setenv", "--export"))
_GOES_ON_A_SENTENCE = frozenset(("is", "and", "or", "to", "for", "in", "will"))
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_VARIABLES = re.compile(r"(?:^|\s)SGL\w+=[^,\s]+(?:\s|$)")  # as for `env $SETTINGS`
_IN_AN_ARGUMENT = re.compile(r"(?:^|(?<=,)|(?<=^--env=)|(?<=^--export=))([A-Z][A-Z0-9_]*)=([^,]*)")
# Compose, Kubernetes and CI systems fill in `$NAME`, `$(NAME)` and `{{ name }}`.
_FROM_A_BLANK = re.compile(r"(?:\$|\{\{).*", re.DOTALL)
_WHOLE_ARGUMENT = re.compile(r"^(\w+)=(.*)", re.DOTALL)


class _Site(NamedTuple):
    """Where some shell text stands."""

    branch: Branch
    is_prose: bool = True
    quoting: int = 0
    # Fragments of a Python program, by their positions in its string.
    inserted: dict[int, Fragment] | None = None

    def quoted(self, *blocks: Block) -> _Site:
        return _Site((*self.branch, *blocks), True, self.quoting + 1)


class _Held(NamedTuple):
    """What a shell variable holds."""

    fragment: Fragment
    branch: Branch
    is_array: bool
    sourced: int  # how many other scripts had been sourced when it was set


class ShellReader:
    """One reader follows the variables of one script, through every text inside it."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._held: dict[str, _Held] = {}
        self._ever_held: dict[str, list[Fragment]] = {}
        self._followed: Counter[str] = Counter()  # the mentions of each name that were understood
        self._sourced = 0

    def script(self, snippet: Snippet, branch: Branch = (), *, is_prose: bool = False) -> None:
        """Raises `UnreadableError` if it is not shell."""
        self._run(split(snippet, branch), _Site(branch, is_prose))

    def finish(self, text: str) -> None:
        """A variable that `text` mentions in some other way may hold, or go, anywhere."""
        if not self._ever_held:
            return
        mentions = Counter(_NAMES.findall(without_comment_lines(text)))
        for name, fragments in self._ever_held.items():
            for fragment in fragments:
                if mentions["IFS"]:
                    fragment.add(Unseen("the script sets IFS"))
                if mentions[name] > self._followed[name]:
                    fragment.is_used_by_other_code = True

    def fragment(
        self, snippet: Snippet, branch: Branch, inserted: dict[int, Fragment] | None = None
    ) -> Fragment:
        """Text that may be a part of a command. Takes what it uses out of `inserted`."""
        return self._joined(snippet, _Site(branch, True, 1, inserted))

    def script_fragment(self, snippet: Snippet, branch: Branch) -> Fragment:
        """A whole script or command, which a YAML file holds."""
        fragment = self._joined(snippet, _Site(branch))
        self.finish(snippet.text)
        return fragment

    def declarations(self, snippet: Snippet, branch: Branch) -> None:
        """A Dockerfile's ENV, which can be deleted wherever it is."""
        for command in split(snippet, branch):
            self._note_tokens(command, [])
            self._declare(command, _Site(branch, False), "export", is_at_the_top=True)

    def _declare(self, command: Command, site: _Site, program: str, is_at_the_top: bool) -> int:
        """Returns how many it sets. A whole statement can go only from the top of a script."""
        words = [word for word in command.words if _ASSIGNMENT.match(word.text)]
        stands_alone = (command.before, command.after) == ("\n", "\n") and not command.redirections
        for word in words:
            self._assign(word, site, is_exported=program == "export")
            removal = None
            if not is_sglang_variable(words[0].text.partition("=")[0]):
                removal = word.place
            elif len(words) == 1 and stands_alone and is_at_the_top:
                removal = command.words[0].place.through(command.words[-1].place)
            found = _set_variable(word, site.branch)
            self._collector.facts += (removable(each, removal) for each in found)
        return len(words)

    def list_element(
        self, contents: Snippet, place: Place, syntax: Syntax, branch: Branch, previous: str
    ) -> Word | Fragment:
        """A string in an argument list. `previous` is the one before it."""
        text = contents.text
        self._collector.tokens.append(Token(place, text))
        several_words = " " in text or "\n" in text
        if several_words and (HOLDS_A_COMMAND.search(text) or re.match(r"\s*--[\w-]+\s", text)):
            return self.as_one_argument(self.fragment(contents, branch), previous)
        self._collector.facts += variables_in(contents, branch, _WHOLE_ARGUMENT)
        self._collector.facts += variables_in(contents, branch)
        known = unless_templated(text) or _FROM_A_BLANK.sub(EXPANDED, text)
        return Word(known, place, syntax, branch)

    def as_one_argument(self, fragment: Fragment, previous: str) -> Fragment:
        if TAKES_A_SCRIPT.fullmatch(previous):
            return self._collector.fragment("", END_OF_COMMAND, fragment, END_OF_COMMAND)
        return self._collector.fragment("", Unseen("one string holds several words"), fragment)

    def _run(self, commands: list[Command], site: _Site, unseen: str = "") -> None:
        for command in commands:
            self._collector.use(Use(self._command(command, site), command.branch, unseen))

    def _run_quoted(self, snippet: Snippet, site: _Site, *, is_whole: bool) -> None:
        inner = site.quoted(Block())
        unseen = "" if is_whole else "the program that gets this text may add options"
        self._run(_commands_in_prose(self._collector, snippet, inner), inner, unseen)

    def _joined(self, snippet: Snippet, site: _Site) -> Fragment:
        joined = self._collector.fragment()
        for index, command in enumerate(_commands_in_prose(self._collector, snippet, site)):
            start = command.words[0].text if index and command.before == "\n" else ""
            if _GOES_ON.match(start) or start == EXPANDED:
                joined.add(Unseen("a line break in it may not end the command"))
            if index and not _GOES_ON.match(start):
                joined.add(END_OF_COMMAND)
            is_a_part = command.words[0].place.snippet is not snippet
            joined.add(self._command(command, site._replace(inserted=None) if is_a_part else site))
        return joined

    def _command(self, command: Command, site: _Site) -> Fragment:
        site = site._replace(branch=command.branch)
        words = command.words[1:] if command.words[0].text == "$" else command.words
        first = len(list(takewhile(lambda word: _ASSIGNMENT.match(word.text), words)))
        program = words[first].text.rpartition("/")[2] if first < len(words) else ""
        self._note_tokens(command, words[first : first + 1])
        self._sourced += program in ("source", ".")
        if program in _PRINTS:
            self._read_printed(command, site)
        if program in _PRINTS or program in _SEARCHES:
            return self._collector.fragment()
        if not program or program in _DECLARES:
            count = self._declare(command, site, program, not site.branch and not site.quoting)
            if not site.is_prose or count + bool(program) == len(words):
                return self._collector.fragment()
        if program in ("curl", "wget"):
            self._collector.facts += _requests(words, site.branch)
        fragment = self._words(words, site, first, program)
        for heredoc in command.heredocs:
            self._read_heredoc(heredoc, program, site)
        for word in command.redirections:  # bash <<< "..."
            self._read_quoted([word], 0, "", site)
        return fragment

    def _words(self, words: list[ShellWord], site: _Site, first: int, program: str) -> Fragment:
        """Of a command, whose program is at `first`, or of an array."""
        fragment = self._collector.fragment()
        fragment.is_prose = site.is_prose
        for index, word in enumerate(words):
            self._collector.facts += _passed_variables(words, index, index < first, site)
            self._add_word(fragment, word, site)
            self._read_quoted(words, index, program, site)
        return fragment

    def _note_tokens(self, command: Command, program: list[ShellWord]) -> None:
        for word in command.words:
            role = f"after {command.before}: " if program and word is program[0] else ""
            for part in word.elements or [word]:
                self._collector.tokens.append(Token(part.place, role + part.text))
        for word in command.redirections:
            self._collector.tokens.append(Token(word.place, f"> {word.text}"))

    def _read_printed(self, command: Command, site: _Site) -> None:
        """Text that is only printed starts nothing, unless another program reads it."""
        words, files = command.words[1:], " ".join(each.place.text for each in command.redirections)
        if command.is_substituted:
            printed = [self._joined(word.contents(), site.quoted()) for word in words]
            self._collector.fragment("", *printed)
        elif command.after == "|" or _IS_READ_LATER.search(files):
            for word in (each for each in words if HOLDS_A_COMMAND.search(each.text)):
                self._run_quoted(word.contents(), site, is_whole=False)
        elif not files:
            for word in words:
                self._followed.update(re.findall(r"\$\{?(\w+)", word.place.text))

    def _add_word(self, fragment: Fragment, word: ShellWord, site: _Site) -> None:
        place, branch, inserted = word.place, site.branch, site.inserted or {}
        if place.text == EXPANDED and place.start in inserted:
            fragment.add(inserted.pop(place.start), branch)
            return
        if place.text.startswith(f"{EXPANDED}--"):  # f"{more}--flag", where `more` ends in a space
            first = place._replace(end=place.start + 1)
            before = inserted.pop(place.start, None)
            fragment.add(before or Word(EXPANDED, first, _SHELL, branch, is_spread=True), branch)
            fragment.add(Unseen("a flag follows other text without a space"))
            fragment.add(Word(word.text[1:], place._replace(start=first.end), _SHELL, branch))
            return
        if EXPANDED in word.text and self._add_held(fragment, place, site):
            return
        for snippet, start, end in word.defaults:
            default = snippet.part(start, end)
            if HOLDS_FLAGS.search(default.text) or "[@]" in default.text:
                fragment.add(self._joined(default, site.quoted(Block())))
                fragment.add(Word(EXPANDED, place, _SHELL, branch, is_spread=True))
                return
        is_spread = EXPANDED in word.text and bool(_SPREAD.search(place.text))
        fragment.add(Word(word.text, place, _SHELL, branch, is_spread))

    def _add_held(self, fragment: Fragment, place: Place, site: _Site) -> bool:
        """Adds what the word's variable holds, if the word is just that."""
        expansion = _ONE_VARIABLE.fullmatch(place.text)
        name = (expansion[2] or expansion[3]) if expansion else ""
        held = self._held.get(name)
        if expansion is None or held is None or held.is_array != bool(expansion[4]):
            return False
        self._followed[name] += 1
        fragment.add(held.fragment, site.branch)
        is_one_word = bool(expansion[1]) and not held.is_array
        # Whatever calls the function, in this script or another, may change the variable first.
        is_in_a_function = any(b.is_shell_function and b not in held.branch for b in site.branch)
        if is_in_a_function or is_one_word or site.quoting or held.sourced != self._sourced:
            fragment.add(Unseen(f"${name} may hold other options there"))
        return True

    def _assign(self, word: ShellWord, site: _Site, is_exported: bool) -> None:
        target = word.text.partition("=")[0]
        name, branch = target.removesuffix("+"), site.branch
        earlier = self._held.get(name)
        added, appends = self._assigned_words(word, name, site)
        appends = appends or name != target
        if added is None and earlier is None:
            return
        self._followed[name] += 1
        if earlier and appends:
            earlier.fragment.add_step(added or Unseen(f"more is added to ${name}"), branch)
            return
        # A function or a loop may use any of its values, whatever the order in the text.
        set_again = Unseen(f"${name} is set more than once")
        if name in self._ever_held:
            self._ever_held[name][-1].add(set_again)
        if added is None and earlier and is_within(earlier.branch, branch):
            del self._held[name]
            return
        fragment = self._collector.fragment(f"${name}")
        fragment.is_used_by_other_code = is_exported
        if name in self._ever_held:
            fragment.add(set_again)
        if appends:
            fragment.add(Unseen(f"${name} may already hold options"))
        elif len(self._ever_held.get(name, ())) > _MAX_VALUES:
            branch = (*branch, Block())
        elif earlier and not is_within(earlier.branch, branch):  # either value may be there
            fragment.add(earlier.fragment, (Block(),))
            branch = (*branch, Block())
        fragment.add(added or Unseen(f"${name} may hold other options"), branch)
        self._held[name] = _Held(fragment, site.branch, word.elements is not None, self._sourced)
        self._ever_held.setdefault(name, []).append(fragment)

    def _assigned_words(
        self, word: ShellWord, name: str, site: _Site
    ) -> tuple[Fragment | None, bool]:
        """The words, if they may be flags, and whether they follow the variable's own value."""
        own_value = re.compile(rf'"?\$(?:{name}\b|\{{{name}(?:\[[@*]\])?(?::?-)?\}})"?')
        if word.elements is not None:
            goes_on = any(own_value.fullmatch(first.place.text) for first in word.elements[:1])
            self._followed[name] += goes_on
            return self._words(word.elements[goes_on:], site, 0, ""), goes_on
        contents = word.contents()
        start = contents.text.index("=") + 1
        self._collector.facts += variables_in(contents, site.branch)
        own = own_value.match(contents.text, start)
        value = contents.part(own.end() if own else start, len(contents.text))
        self._followed[name] += bool(own)
        holds_another = any(used in self._held for used in re.findall(r"\$\{?(\w+)", value.text))
        is_json = value.text.lstrip().startswith("{")
        is_of_use = holds_another or HOLDS_FLAGS.search(value.text) or _VARIABLES.search(value.text)
        if is_json or not is_of_use or site.quoting >= _MAX_QUOTING:
            return None, bool(own)
        fragment = self._joined(value, site.quoted())
        appends = own or word.text.startswith(f"{name}+=")
        if appends and name in self._held and not value.text[:1].isspace():
            fragment.add(Unseen(f"text is added to the last word of ${name}"))
        return fragment, bool(own)

    def _read_quoted(self, words: list[ShellWord], index: int, program: str, site: _Site) -> None:
        word = words[index]
        if not MENTIONS.search(word.text) and "curl" not in word.text:
            return
        contents, previous = word.contents(), words[index - 1].text if index else ""
        if previous == "-c" and program.startswith("python"):
            self._collector.embedded.append(("python", contents))
        elif "{" in word.text and (found := variables_in(contents, site.branch)):
            self._collector.facts += found
        elif re.search(r"\s", word.text) and HOLDS_A_COMMAND.search(word.text):
            is_run = program in ("ssh", "eval") and word is words[-1]
            is_whole = is_run or bool(TAKES_A_SCRIPT.fullmatch(previous))
            self._run_quoted(contents, site, is_whole=is_whole)

    def _read_heredoc(self, heredoc: Snippet, program: str, site: _Site) -> None:
        if program.startswith("python"):
            self._collector.embedded.append(("python", heredoc))
        elif re.match(r"\s*[\w-]+:\s", heredoc.text) and program in ("cat", "tee", "kubectl"):
            self._collector.embedded.append(("yaml", heredoc))
        elif heredoc.text.lstrip().startswith("{"):
            self._collector.facts += variables_in(heredoc, site.branch)
        elif HOLDS_A_COMMAND.search(heredoc.text):
            self._run_quoted(heredoc, site, is_whole=program in _RUNS_ITS_INPUT)


def _requests(words: list[ShellWord], branch: Branch) -> list[Fact]:
    found = ((route_in(word.text), word.place.position) for word in words)
    routes, items = [RouteUse(path, position, branch) for path, position in found if path], []
    for body in (word.contents() for word in words if word.text.lstrip().startswith("{")):
        for path, start in flow_keys(body.text):
            if path[:-1] in ([], ["sampling_params"]):
                place = body.place(start, start + 1)
                items.append(Item(".".join(path), None, place, None, None, _SHELL, branch))
    return [*routes, *(Request(use.path, tuple(items), branch, True) for use in routes[:1])]


def _commands_in_prose(collector: Collector, snippet: Snippet, site: _Site) -> list[Command]:
    """Text around a command need not be shell, so each paragraph is tried alone too."""
    with suppress(UnreadableError):
        return split(snippet, site.branch) if site.quoting <= _MAX_QUOTING else []
    commands = []
    for paragraph in re.finditer(r"(?:[^\n]*\\\n)*[^\n]+(?:\n[ \t]+-[^\n]*)*", snippet.text):
        try:
            found = split(snippet.part(*paragraph.span()), site.branch)
        except UnreadableError:
            # A string with only flags is most often a message with an apostrophe.
            if (MENTIONS_A_LAUNCHER if site.quoting else HOLDS_FLAGS).search(paragraph[0]):
                position = snippet.place(*paragraph.span()).position
                collector.facts.append(Unparsed("command(s) that cannot be parsed", position))
            continue
        if MENTIONS.search(paragraph[0]):
            commands += found
    return commands


def _set_variable(word: ShellWord, branch: Branch) -> list[Variable]:
    place, (name, _, value) = word.place, word.text.partition("=")
    at = place.find(f"{name}=") if is_sglang_variable(name) else None
    if at is None or word.elements is not None:
        return []
    ends_in_a_quote = at.start > place.start
    value_place = place._replace(start=at.end, end=place.end - ends_in_a_quote)
    return [variable(at._replace(end=at.end - 1), value_place, value, branch)]


def _passed_variables(
    words: list[ShellWord], index: int, is_prefix: bool, site: _Site
) -> Iterator[Variable]:
    """For one command: in front of it, after `env`, or as in `docker run -e`."""
    word, previous = words[index], words[index - 1].text if index else "env"
    if "=" not in word.text or not MENTIONS.search(word.text):
        return
    if is_prefix:
        following = words[index + 1].text if index + 1 < len(words) else ""
        if not site.is_prose or following not in _GOES_ON_A_SENTENCE:
            yield from (removable(v, word.place) for v in _set_variable(word, site.branch))
    elif word.text.startswith(("--env=", "--export=")) or previous == "--export":
        yield from variables_in(word.contents(), site.branch, _IN_AN_ARGUMENT)
    elif previous in _SETS_A_VARIABLE or _ASSIGNMENT.match(previous):
        yield from _set_variable(word, site.branch)
