"""Splits shell text into commands and words, keeping every position. Runs and expands nothing."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property

from ..._base.files import UnreadableError
from ..branches import UNDECIDED, UNDECIDED_VERSION, Block, Branch
from ..facts import EXPANDED
from ..snippets import Place, Snippet, SnippetBuilder

_Blocks = list[tuple[str, Branch]]  # each open keyword, and the branch around it
_MAX_NESTING = 50
# Spaces after the backslash are forgiven, as editors leave them there.
_CONTINUATION = r"\\[ \t]*(?:\r\n|\r|\n)"
_SEPARATION = re.compile(rf"(?:[ \t\xa0\ufeff]+|{_CONTINUATION}|`[ \t]*#[^`]*`)*(?:#[^\r\n]*)?")
_JOIN = re.compile(r"\\(?:\r\n|\r|\n)")
_NAMED_FIELD = r"%\(\w+\)[\d.]*[a-z]"
_LITERAL = re.compile(rf"""(?:[^\s;&|()<>'"\\$`{{%]+|(?!{_NAMED_FIELD})%)+""")
_QUOTED_LITERAL = re.compile(r'[^"\\$`]+')
_BRACED_LITERAL = re.compile(r"""[^{}'"\\$`]+""")
_PARAMETER = re.compile(r"\$(?:[A-Za-z_]\w*|[\d@*#?$!-])")
_DEFAULT = re.compile(r"\$\{\w+(?:\[[@*]\])?:?[-+=]")
_ANSI_C = re.compile(r"\$'(?:[^'\\]|\\.)*'", re.DOTALL)
# Docs and templates leave blanks for the reader to fill in.
_BLANK = re.compile(
    r"<[A-Za-z][\w./:|-]*(?: [\w./-]+){0,4}>|\$?\{\{[^{}\n]*\}\}|\{[\w.\[\]:!,]*\}|" + _NAMED_FIELD
)
_HEREDOC = re.compile(r"<<(?!<)-?[ \t]*(['\"\\]?)([A-Za-z_][\w-]*)['\"]?")
_HEREDOC_ESCAPE = re.compile(r"\\(?:\r?\n|[\\$`])")
_REDIRECTION = re.compile(r"\d*(?:&>>?|[<>]&|>>|<<<?|>\||[<>])")
_OPERATOR = re.compile(r"&&|\|\||;;&?|;&|\|&|\r\n|[;&|)\s]")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|$)")
_CHAINS = ("&&", "||", "|", "|&")  # the command after one may be skipped
_OPENERS = ("if", "case", "for", "while", "until", "select", "{")
_CLOSERS = ("fi", "esac", "done", "}")
_ASKS_SGLANG = (
    r"sglang\.__version__|version\(.{1,2}sglang|show sglang"
    r"|(?:launch_server|sglang serve)[^\n|;]{0,80} --help"
)
_VERSION_TEST = re.compile(rf"sgl\w{{0,8}}ver|{_ASKS_SGLANG}", re.IGNORECASE)
_HOLDS_A_VERSION = re.compile(rf"\b(\w+)=\"?(?:\$\(|`)[^\n]{{0,200}}?(?:{_ASKS_SGLANG})")
_USED = re.compile(r"\$\{?(\w+)")


@dataclass(eq=False)
class ShellWord:
    place: Place
    text: str = ""  # without quotes, once the word has ended
    texts: list[str] = field(default_factory=list)
    # Its text with variables as written, and where each part is.
    parts: list[tuple[str, int, int]] = field(default_factory=list)
    defaults: list[Place] = field(default_factory=list)  # the text in `${A:+text}` and `${A:-text}`
    elements: list[ShellWord] | None = None  # for `NAME=(...)`

    def add(self, text: str, start: int, end: int, written: str | None = None) -> None:
        self.texts.append(text)
        self.parts.append((written or text, start, end))

    def contents(self) -> Snippet:
        """The word as a second shell would get it."""
        builder = SnippetBuilder(self.place.snippet)
        for part in self.parts:
            builder.put(*part)
        return builder.build()


@dataclass
class Command:
    branch: Branch
    words: list[ShellWord] = field(default_factory=list)
    redirections: list[ShellWord] = field(default_factory=list)
    heredocs: list[Snippet] = field(default_factory=list)
    is_substituted: bool = False  # it is inside $(...)
    before: str = "\n"  # the operators on each side
    after: str = "\n"


def split(snippet: Snippet, branch: Branch) -> list[Command]:
    """Raises `UnreadableError` for a quote or substitution that never ends."""
    lexer = _Lexer(snippet, branch)
    lexer.commands(closer="")
    return lexer.found


class _Lexer:
    def __init__(self, snippet: Snippet, branch: Branch) -> None:
        self.snippet, self.text, self.at = snippet, snippet.text, 0
        self.found: list[Command] = []
        self.branch = branch
        self.depth = self.substitutions = 0
        self.waiting_heredocs: list[tuple[Command, str, bool]] = []

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.at)
        if match:
            self.at = match.end()
        return match

    def peek(self, count: int = 1) -> str:
        return self.text[self.at : self.at + count]

    def unclosed(self, what: str, start: int) -> UnreadableError:
        line = self.text.count("\n", 0, start) + 1
        return UnreadableError(f"{what} is opened here and never closed", line)

    def descend(self) -> None:
        self.depth += 1
        if self.depth > _MAX_NESTING:
            raise UnreadableError(f"it nests commands more than {_MAX_NESTING} deep")

    def commands(self, closer: str) -> None:
        start, outside = self.at, self.branch
        self.branch += (Block(),) if closer else ()
        self.descend()
        blocks: _Blocks = []
        command = self.new_command("\n")
        while self.take(_SEPARATION) and (char := self.peek()):
            ends_a_pattern = char == ")" and bool(blocks) and blocks[-1][0] == "case"
            if char == closer and not ends_a_pattern:
                break
            if (char in "<>&" or char.isdigit()) and self.redirection(command, closer):
                continue
            if char == "(":
                self.at += 1
                self.commands(")")
                if command.words and self.text[self.at - 2] == "(":  # name() {
                    command = self.new_command("\n")
            elif operator := self.take(_OPERATOR):
                command = self.end_command(command, operator[0], blocks)
            else:
                word = self.word(closer)
                if not command.words and self.keyword(word, blocks):
                    command = self.new_command("keyword")
                else:
                    command.words.append(word)
        if closer and not self.peek():
            raise self.unclosed("a bracket or backtick", start)
        self.at += len(closer)
        if command.words:
            self.found.append(command)
        self.branch = outside
        self.depth -= 1

    def new_command(self, before: str) -> Command:
        branch = (*self.branch, Block()) if before in _CHAINS else self.branch
        return Command(branch, is_substituted=self.substitutions > 0, before=before)

    def end_command(self, command: Command, operator: str, blocks: _Blocks) -> Command:
        is_newline = operator.isspace()
        if is_newline:
            self.read_heredocs()
            if not command.words and command.before in _CHAINS:
                return command
        command.after = "\n" if is_newline else operator
        if command.words and operator != ")":
            self.found.append(command)
        if operator in (";;", ";;&", ";&") and blocks:
            self.next_arm(blocks)
        return self.new_command(command.after)

    def keyword(self, word: ShellWord, blocks: _Blocks) -> bool:
        written = word.place.text
        if written in _OPENERS:
            if len(self.branch) > 2 * _MAX_NESTING:
                raise UnreadableError(f"it nests blocks more than {2 * _MAX_NESTING} deep")
            blocks.append((written, self.branch))
            is_version_test = written in ("if", "case") and self.tests_the_version()
            test = UNDECIDED_VERSION if is_version_test else UNDECIDED
            self.branch += (Block(test, is_shell_function=written == "{"),)
        elif written in ("elif", "else") and blocks:
            self.next_arm(blocks)
        elif written in _CLOSERS and blocks:
            _, self.branch = blocks.pop()
        elif written == "function":
            self.take(_SEPARATION)
            self.take(_LITERAL)
        else:
            return written in ("then", "do", "!")
        return True

    @cached_property
    def version_names(self) -> set[str]:
        return set(_HOLDS_A_VERSION.findall(self.text))

    def tests_the_version(self) -> bool:
        header = self.text[self.at : self.at + 200].partition("\n")[0]
        return bool(_VERSION_TEST.search(header) or self.version_names & {*_USED.findall(header)})

    def next_arm(self, blocks: _Blocks) -> None:
        self.branch = (*blocks[-1][1], Block(self.branch[-1].test))

    def redirection(self, command: Command, closer: str) -> bool:
        if heredoc := self.take(_HEREDOC):
            self.waiting_heredocs.append((command, heredoc[2], bool(heredoc[1])))
            return True
        if _BLANK.match(self.text, self.at) or not self.take(_REDIRECTION):
            return False
        self.take(_SEPARATION)
        command.redirections.append(self.word(closer))
        return True

    def read_heredocs(self) -> None:
        for command, delimiter, is_quoted in self.waiting_heredocs:
            start = end = self.at
            while self.peek() and (line := self.take(_LINE)) and line[0].strip() != delimiter:
                end = self.at
            builder = SnippetBuilder(self.snippet)
            escapes = () if is_quoted else _HEREDOC_ESCAPE.finditer(self.text, start, end)
            for escape in escapes:
                builder.copy(start, escape.start())
                builder.put(escape[0][1:].strip("\r\n"), *escape.span())
                start = escape.end()
            builder.copy(start, end)
            command.heredocs.append(builder.build())
        self.waiting_heredocs.clear()

    def word(self, closer: str) -> ShellWord:
        start = end = self.at
        word = ShellWord(self.snippet.place(start, end))
        while (char := self.peek()) and char != closer and not char.isspace():
            first = self.at
            if self.take(_LITERAL):
                word.add(self.text[first : self.at], first, self.at)
            elif self.take(_JOIN):
                word.add("", first, self.at)
                continue
            elif self.take(_BLANK) or self.take(_ANSI_C):
                word.add(EXPANDED, first, self.at)
            elif char == "'":
                self.single_quoted(word)
            elif char == '"':
                self.double_quoted(word)
            elif char in "$`":
                self.expansion(word)
            elif char in "\\{":
                piece = self.peek(2 if char == "\\" else 1)
                self.at += len(piece)
                word.add(piece[-1], first, self.at)
            else:
                break
            end = self.at
        if self.text.startswith("=(", max(self.at - 1, start)):
            word.elements, end = self.array(), self.at
        word.place, word.text = self.snippet.place(start, end), "".join(word.texts)
        return word

    def array(self) -> list[ShellWord]:
        start, elements = self.at, []
        self.descend()
        self.at += 1
        while self.take(_SEPARATION) and (char := self.peek()) != ")":
            if not char:
                raise self.unclosed("a bracket", start)
            word = self.word(")")
            if word.place.text:
                elements.append(word)
            else:
                self.at += 1  # a newline, or an operator that bash would refuse
        self.at += 1
        self.depth -= 1
        return elements

    def single_quoted(self, word: ShellWord) -> None:
        start, end = self.at + 1, self.text.find("'", self.at + 1)
        if end < 0:
            raise self.unclosed("a single quote", start)
        self.at = end + 1
        word.add(self.text[start:end], start, end)

    def double_quoted(self, word: ShellWord) -> None:
        self.at += 1
        start = self.at
        while (char := self.peek()) != '"':
            first = self.at
            if not char:
                raise self.unclosed("a double quote", start)
            if self.take(_QUOTED_LITERAL):
                word.add(self.text[first : self.at], first, self.at)
            elif char != "\\":
                self.expansion(word, in_quotes=True)
            elif self.take(_JOIN):
                word.add("", first, self.at)
            else:
                pair = self.peek(2)
                self.at += len(pair)
                word.add(pair[-1] if pair[-1] in '$`"\\' else pair, first, self.at)
        self.at += 1

    def expansion(self, word: ShellWord, in_quotes: bool = False) -> None:
        start = self.at
        if self.peek(2) == "$(" or self.peek() == "`":
            closer = ")" if self.peek() == "$" else "`"
            self.at += 2 if closer == ")" else 1
            self.substitutions += 1
            self.commands(closer)
            self.substitutions -= 1
            word.add(EXPANDED, start, self.at)
        elif self.peek(2) == "${":
            has_commands = self.braces(in_quotes)
            if not has_commands and (default := _DEFAULT.match(self.text, start)):
                word.defaults.append(self.snippet.place(default.end(), self.at - 1))
            written = EXPANDED if has_commands else self.text[start : self.at]
            word.add(EXPANDED, start, self.at, written)
        elif parameter := self.take(_PARAMETER):
            word.add(EXPANDED, start, self.at, parameter[0])
        else:
            self.at += 1
            word.add("$", start, self.at)

    def braces(self, in_quotes: bool) -> bool:
        """Skips `${...}`, and returns whether it holds commands."""
        start, known_commands = self.at, len(self.found)
        self.descend()
        self.at += 2
        level, skipped = 1, ShellWord(self.snippet.whole())
        while level:
            self.take(_BRACED_LITERAL)
            char = self.peek()
            if not char:
                raise self.unclosed("a brace", start)
            if char == '"':
                self.double_quoted(skipped)
            elif char == "'" and not in_quotes:
                self.single_quoted(skipped)
            elif char in "$`":
                self.expansion(skipped, in_quotes)
            else:
                level += {"{": 1, "}": -1}.get(char, 0)
                self.at += 2 if char == "\\" else 1
        self.depth -= 1
        return len(self.found) > known_commands
