"""The generator of the symbol table, on small trees. `tests/real` compares it with real releases."""

import itertools
import textwrap

import pytest

from matrix import review
from matrix.moves import find_moves
from matrix.symbols import read_symbols


@pytest.fixture
def tree(tmp_path):
    numbers = itertools.count()

    def tree(**modules):
        root = tmp_path / str(next(numbers))
        (root / "sglang" / "srt").mkdir(parents=True)
        for name, source in modules.items():
            (root / "sglang" / "srt" / f"{name}.py").write_text(textwrap.dedent(source))
        return root, read_symbols(root)

    return tree


FROM_B = "from sglang.srt.b"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from .b import f as g", {"g": "from sglang.srt.b:f"}),
        ("from .b import *", {"f": FROM_B, "_hidden": None}),
        ("def f(): ...\nfrom .b import *", {"f": FROM_B}),
        ("from .b import *\ndef f(): ...", {"f": "function ()"}),
        ("from . import b\ng = b.f", {"b": "import sglang.srt.b", "g": "from sglang.srt.b:f"}),
        ("A = 1\nB = A", {"B": "value"}),
        ("from torch import *", {".": "module open"}),
        ("if TYPE_CHECKING:\n from .b import f", {"f": None}),
        ("if cuda:\n def g(a): ...", {"g": "?function (a)"}),
        ("if cuda:\n def g(a): ...\nelse:\n def g(b): ...", {"g": "function"}),
        ("try:\n from .b import f\nexcept ImportError:\n f = None", {"f": f"?{FROM_B}"}),
        ("try:\n from .b import f\nexcept ImportError:\n raise", {"f": FROM_B}),
        ("x = 1\ndel x\ndef g():\n global y", {"x": None, "y": "?value"}),
        ("@triton.jit\ndef g(a): ...", {"g": "function"}),
        ("def __getattr__(name): return load(name)", {".": "module open"}),
        ("def __getattr__(name):\n if name == 'f':\n  from .b import f\n  return f\n raise AttributeError", {".": "module", "f": FROM_B}),
        ("@dataclass\nclass A:\n x: int\n y: int = field(default=1)\n z: ClassVar[int]\n@dataclass(kw_only=True)\nclass B(A):\n w: int", {"B.__init__": "method (self,x,y=,*,w)"}),
        ("class A: ...\nclass B(A): ...\nclass C(A): ...\nclass D(B, C): ...", {"D": "class sglang.srt.a:B sglang.srt.a:C sglang.srt.a:A"}),
        ("class A(nn.Module):\n def _own(self): ...\n @property\n def p(self): ...", {"A": "class open", "A._own": "~method (self)", "A.p": "property"}),
        ("class A:\n def f(self):\n  self.x, self.y = self.g()  # self.z\n def g(self): ...", {"A.x": "attribute", "A.y": "attribute", "A.z": None, "A.f": "~method (self)", "A.g": "method (self)"}),
        ("if mac:\n from .b import M\nelse:\n class M: pass\nclass A(M): ...", {"A": "class sglang.srt.b:M"}),
        ("class ModelRunner: ...\ndef f(model_runner):\n model_runner.x, _ = g()  # model_runner.y", {"ModelRunner.x": "attribute", "ModelRunner.y": None}),
        ("class Req: ...\ndef f(new_req, other):\n new_req.x = other.y = 1", {"Req.x": "attribute", "Req.y": None}),
        ("class A(ABC):\n @abstractmethod\n def f(self): self.f()\nclass B:\n @abstractmethod\n def f(self): ...", {"A.f": "!method (self)", "B.f": "method (self)"}),
    ],
)  # fmt: skip
def test_what_a_module_binds(tree, source, expected):
    names = tree(a=source, b="def f(): ...\n_hidden = 1\nclass M: ...")[1]["sglang.srt.a"]
    assert {name: names.get(name) for name in expected} == expected


ADD = "def f(left, right):\n total = left + right\n return total\n"
OTHER = "def f(device):\n return torch.cuda.current_stream(device)\n"
LOGGER = "logger = logging.getLogger(__name__)\n"
KEPT = "def kept(): ...\n"


@pytest.mark.parametrize(
    ("old", "new", "moved"),
    [
        ({"a": ADD + KEPT}, {"a": KEPT, "b": ADD}, {"f": "b"}),
        ({"a": ADD}, {"a": "from .b import f", "b": ADD}, {"f": "b"}),
        ({"a": ADD + LOGGER, "c": LOGGER}, {"b": ADD + LOGGER, "c": LOGGER}, {".": "b", "f": "b", "logger": "b"}),
        # The name alone is no evidence.
        ({"a": ADD}, {"b": OTHER}, {}),
        ({"a": ADD, "b": ADD}, {"b": ADD}, {}),
        ({"a": ADD}, {"b": ADD, "c": ADD}, {}),
        ({"a": ADD, "b": OTHER}, {"a": "from .b import f", "b": OTHER}, {}),
        ({"a": LOGGER, "c": LOGGER}, {"b": LOGGER, "c": LOGGER}, {}),
        # Rewritten on the way: it has the only such name, and went where its neighbour went.
        ({"a": ADD + KEPT}, {"a": "", "b": OTHER + KEPT}, {"f": "b", "kept": "b"}),
        # SGLang's own import says which of the two it is.
        ({"a": ADD + KEPT, "user": "from .a import f"}, {"a": KEPT, "b": ADD, "c": OTHER, "user": "from .b import f"}, {"f": "b"}),
    ],
)  # fmt: skip
def test_a_move_needs_more_than_a_name(tree, old, new, moved):
    found = find_moves(*tree(**old), *tree(**new)).get("sglang.srt.a", {})
    assert found == {name: f"sglang.srt.{module}" for name, module in moved.items()}


def test_a_widely_imported_name_that_is_gone_is_listed(tree):
    users = {f"user{number}": "from .a import f, kept" for number in range(10)}
    old, new = (
        {"symbols": side[1], "moves": {}} for side in (tree(a=ADD + KEPT, **users), tree(a=KEPT))
    )
    assert review.lost_symbols(old, new) == ["sglang.srt.a.f: 10 modules imported it"]
