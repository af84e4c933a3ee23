"""Every module, name and signature of every catalogued release, and where each name went."""

from .lineage import Meaning, are_rivals, meanings, whereabouts
from .records import Place, Symbol
from .renames import RETIRED, SUCCESSORS
