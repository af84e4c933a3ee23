"""Commands, variables and options at any depth of a YAML or JSON file."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from yaml import CollectionNode, MappingNode, Node, ScalarNode

from ..._base.files import UnreadableError, json_value, yaml_documents, yaml_value
from ..._base.suggestions import nearest
from ..._options.rules import is_sglang_variable
from ..._releases import catalogue
from ..branches import Block, Branch
from ..facts import ConfigKeys, Item, Keywords, OptionSet, Receiver, Syntax, Token, Unknown, Word
from ..snippets import Place, Snippet, SnippetBuilder
from .collector import Collector
from .fragments import Fragment, Unseen, Use
from .shell import HOLDS_A_COMMAND, HOLDS_FLAGS, ShellReader
from .variables import unless_templated, variable, variables_in
from .vocabulary import MENTIONS, TAKES_A_SCRIPT, is_option, look_like_options

# The second continues the first: Kubernetes, Compose, and an editor's launch file.
_COMMAND_KEYS = (("command", "args"), ("entrypoint", "command"), ("module", "args"))
_RUN_AS_WRITTEN = ("run", "command", "script")
_SECTION = re.compile(r"sglang|server_args|engine_kwargs", re.IGNORECASE)
_MAY_ADD = "the program that reads it may add options"
_SHARED = "a YAML alias shares it"
_TEMPLATE_LINE = re.compile(r"^[ \t]*\{[{%][^\n]*[}%]\}[ \t]*(?=\r?$)", re.MULTILINE)
_TEMPLATE_VALUE = re.compile(r"(?<!\$)\{\{[^{}\n]*\}\}")
_TEMPLATE = re.compile(r"\$[{(\w]|\{\{|^<.*>$|^\?\?\?$")
_Pairs = list[tuple[ScalarNode, Node]]
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")
_PIECES = re.compile(r"\s+|[^\s'\"\\]+|.", re.DOTALL)
_SPACE = re.compile(r"\s+")
_ESCAPED_SPACE = re.compile(r"(?:\s|\\[nrt \r\n])+")
_ESCAPE = re.compile(r"\\(?:x..|u....|U........|.)")


def read_yaml(
    collector: Collector, snippet: Snippet, is_json: bool, is_config: bool, is_loaded: bool = False
) -> None:
    """`is_config`: its top-level keys are options. `is_loaded`: a launch command names it."""
    text = snippet.text
    if _TEMPLATE_LINE.search(text):
        collector.unseen = "a template may add or remove options"
    if is_json:
        json_value(text)  # YAML's parser is laxer
        text = text.replace("\t", " ")
    else:  # Helm and Jinja files are YAML once their tags are blanked. Positions are kept.
        text = _TEMPLATE_LINE.sub(lambda line: " " * len(line[0]), text)
        text = _TEMPLATE_VALUE.sub(lambda tag: "$" + "_" * (len(tag[0]) - 1), text)
    for root in yaml_documents(text):
        if is_config and isinstance(root, MappingNode):
            collector.facts.append(_config(snippet, root, is_json=is_json, is_loaded=is_loaded))
        elif not is_config:
            _Walker(collector, snippet, root).node(root, "", is_in_section=False)


class _Walker:
    def __init__(self, collector: Collector, snippet: Snippet, root: Node) -> None:
        self._collector, self._snippet = collector, snippet
        self._visited: set[Node] = set()
        self._shared = {node for node, count in Counter(_nodes_under(root)).items() if count > 1}
        self._shell, self._place = ShellReader(collector), partial(_place_of, snippet)

    def node(self, node: Node, key: str, is_in_section: bool) -> None:
        if node in self._visited:
            return
        self._visited.add(node)
        if isinstance(node, MappingNode):
            self._mapping(node, key, is_in_section or bool(_SECTION.search(key)))
        elif _is_words(node):
            self._command([node], key, is_in_section)
        else:
            for item in node.value:
                self.node(item, key, is_in_section)

    def _mapping(self, node: Node, key: str, is_in_section: bool) -> None:
        pairs = _named_pairs(node)
        values = {name.value: value for name, value in pairs}
        self._collector.tokens += (Token(self._place(name), name.value) for name, _ in pairs)
        self._variables(node, pairs, values)
        is_named = bool(_SECTION.search(key))
        if is_named or (is_in_section and look_like_options(list(values))):
            self._collector.facts.append(_section(self._snippet, node, "trainer"))
        elif key == "overrides" and look_like_options(list(values)):
            self._collector.facts.append(_section(self._snippet, node, "guess"))
        if any(name.startswith("sglang_") for name in values):
            self._collector.facts.append(_section(self._snippet, node, "trainer", "sglang_"))
        for first, second in _COMMAND_KEYS:
            parts = [values[name] for name in (first, second) if name in values]
            if len(parts) == 2 and all(map(_is_words, parts)):
                self._visited.update(parts)
                self._command(parts, first, is_in_section=False)
                break
        for name, value in node.value:
            self.node(value, name.value if isinstance(name, ScalarNode) else "", is_in_section)

    def _variables(self, node: Node, pairs: _Pairs, values: dict[str, Node]) -> None:
        named: list[tuple[Node, Node]] = list(pairs)
        if "name" in values and "value" in values:  # Kubernetes
            named.append((values["name"], values["value"]))
        for name, value in named:
            if not isinstance(name, ScalarNode) or not isinstance(value, ScalarNode):
                continue
            at = self._place(name).find(name.value) if is_sglang_variable(name.value) else None
            if at and value.value:
                found = variable(at, self._place(value), unless_templated(value.value), ())
                if {node, value} & self._shared or value.style in ("|", ">"):
                    found = found._replace(objection=_SHARED)
                self._collector.facts.append(found)

    def _command(self, nodes: list[Node], key: str, is_in_section: bool) -> None:
        scalars = [scalar for node in nodes for scalar in _scalars_of(node)]
        text = " ".join(scalar.value for scalar in scalars)
        if not MENTIONS.search(text) and not HOLDS_FLAGS.search(text):
            return
        branch: Branch = (Block(),)
        command = self._collector.fragment()
        previous = ""
        if key == "module":
            command.add(Word("-m", self._place(nodes[0]), Syntax("list"), branch))
        for node in nodes:
            for part in _scalars_of(node):
                command.add(self._words(part, node, branch, previous))
                previous = part.value
        if any(node in self._shared for node in (*nodes, *scalars)):
            command.is_used_by_other_code = True
            command.add(Unseen(_SHARED))
        # Another Compose file may replace the command, and keep the flags of the entrypoint.
        is_kept = key == "entrypoint" and "--" in self._place(nodes[0]).text
        is_whole = (len(nodes) == 2 and not is_kept) or key in _RUN_AS_WRITTEN
        holds_only_flags = text.lstrip().startswith("--") and "-sglang-" not in text
        is_for_sglang = holds_only_flags and (is_in_section or _SECTION.search(key))
        unseen = "" if is_whole else _MAY_ADD
        self._collector.use(Use(command, branch, unseen, "tool" if is_for_sglang else None))

    def _words(
        self, scalar: ScalarNode, parent: Node, branch: Branch, previous: str
    ) -> Word | Fragment:
        contents, place = _contents_of(self._snippet, scalar), self._place(scalar)
        if not isinstance(parent, CollectionNode):
            if contents.text.lstrip().startswith("{"):
                self._collector.facts += variables_in(contents, branch)
            words = ShellReader(self._collector).script_fragment(contents, branch)
            is_a_script = TAKES_A_SCRIPT.fullmatch(previous)
            return self._shell.as_one_argument(words, "-c") if is_a_script else words
        # Kubernetes takes only strings, so a new word is always quoted unless it is a flag.
        if parent.flow_style:
            syntax = Syntax("list", "strict comma", ", ", scalar.style or "")
        else:
            ending = "\r\n" if self._snippet.text.startswith("\r\n", place.end) else "\n"
            dash = ending + " " * parent.start_mark.column + "- "
            syntax = Syntax("list", "dash", dash, (scalar.style or "").strip("|>"))
        if HOLDS_A_COMMAND.search(scalar.value) and "\n" in scalar.value:
            script = ShellReader(self._collector).script_fragment(contents, branch)
            return self._shell.as_one_argument(script, "-c")
        return self._shell.list_element(contents, place, syntax, branch, previous)


def _scalars_of(node: Node) -> list[ScalarNode]:
    return [node] if isinstance(node, ScalarNode) else list(node.value)


def _is_words(node: Node) -> bool:
    is_flat = all(isinstance(each, ScalarNode) for each in _scalars_of(node))
    return is_flat and not isinstance(node, MappingNode)


def _nodes_under(node: Node) -> Iterator[Node]:
    """What an alias reaches comes again, with all that it holds."""
    yield node
    for child in node.value if isinstance(node, CollectionNode) else ():
        yield from _nodes_under(child[1] if isinstance(node, MappingNode) else child)


def _named_pairs(mapping: Node) -> _Pairs:
    named = (pair for pair in mapping.value if isinstance(pair[0], ScalarNode))
    return [(key, value) for key, value in named if key.value != "<<"]


def _config(snippet: Snippet, root: MappingNode, *, is_json: bool, is_loaded: bool) -> OptionSet:
    """Unless a command loads it, a key that is no option and no typo shows another program."""
    pairs = _named_pairs(root)
    foreign = (key.value.replace("-", "_") for key, _ in pairs if not is_option(key.value))
    if not is_loaded and not all(nearest(key, catalogue.table("fields")) for key in foreign):
        return _section(snippet, root, "guess")
    ending = "\r\n" if "\r\n" in snippet.text else "\n"
    items = []
    for key, value in pairs:
        separator = ", " if root.flow_style else ending + " " * key.start_mark.column
        between = "strict comma" if root.flow_style else "space"
        syntax = Syntax("json" if is_json else "yaml", between, separator, key.style or "")  # type: ignore[arg-type]
        items.append(_item(snippet, key, value, syntax))
    unseen = "" if len(pairs) == len(root.value) else "it merges another mapping"
    position = _place_of(snippet, root).position
    return ConfigKeys(position, "sglang", (), items, is_loaded, unseen=unseen)


def _section(snippet: Snippet, mapping: Node, receiver: Receiver, prefix: str = "") -> OptionSet:
    """Options that another program reads, and hands on as keywords or as flags."""
    items = []
    for key, value in _named_pairs(mapping):
        name = key.value.removeprefix(prefix)
        if is_option(name) and key.value.startswith(prefix):
            try:
                item = _item(snippet, key, value, Syntax("yaml"))
            except UnreadableError:  # a tag of that program's own
                continue
            is_filled_in = isinstance(item.value, str) and _TEMPLATE.search(item.value)
            known = Unknown("...") if is_filled_in else item.value
            items.append(item._replace(name=name, value=known))
    form = ConfigKeys if any("-" in item.name for item in items) else Keywords
    position = _place_of(snippet, mapping).position
    return form(position, receiver, (), items, unseen=_MAY_ADD, prefix=prefix)


def _item(snippet: Snippet, key: ScalarNode, value: Node, syntax: Syntax) -> Item:
    key_place, value_place = _place_of(snippet, key), _place_of(snippet, value)
    loaded = json.loads(value_place.text) if syntax.form == "json" else yaml_value(value)
    name = key_place.without_quotes()
    whole = key_place.through(value_place)
    if whole is None or value_place.text.startswith("&"):  # an alias or anchor shares the value
        return Item(key.value, loaded, key_place, name, None, syntax._replace(between=""), ())
    whole = whole._replace(end=max(whole.end, key_place.end))
    return Item(key.value, loaded, whole, name, value_place, syntax, ())


def _place_of(snippet: Snippet, node: Node) -> Place:
    """A block ends at its last value, and not at the comments after it."""
    last = node
    while isinstance(last, CollectionNode) and not last.flow_style and last.value:
        last = last.value[-1][1] if isinstance(last, MappingNode) else last.value[-1]
    return snippet.place(node.start_mark.index, max(last.end_mark.index, node.start_mark.index))


def _contents_of(snippet: Snippet, node: ScalarNode) -> Snippet:
    text, end = snippet.text, node.end_mark.index
    properties = _PROPERTIES.match(text, node.start_mark.index, end)
    at = properties.end() if properties else node.start_mark.index
    if node.style in ("|", ">"):
        at = text.find("\n", at, end) + 1 or end
    elif node.style:
        at += 1
    builder = SnippetBuilder(snippet)
    if node.style in ("|", ">") and not node.value[:1].isspace():
        at = indentation.end() if (indentation := _SPACE.match(text, at, end)) else at
    for piece in _PIECES.finditer(node.value):
        after = _end_of(piece[0], text, at, end, node.style)
        if after is None:  # the rest can be read, but not edited
            builder.put(node.value[piece.start() :], at, at)
            break
        builder.put(piece[0], at, after)
        at = after
    return builder.build()


def _end_of(piece: str, text: str, at: int, end: int, style: str | None) -> int | None:
    """Where this piece of the value ends in the text."""
    if piece.isspace():
        space = (_ESCAPED_SPACE if style == '"' else _SPACE).match(text, at, end)
        return space.end() if space else None
    if style == "'" and piece == "'":
        return at + 2
    if style == '"' and len(piece) == 1 and (escape := _ESCAPE.match(text, at, end)):
        return escape.end()
    return at + len(piece) if text.startswith(piece, at, end) else None
