"""Every module, name and signature of every catalogued release, and where each name went.

The table is read from each wheel's source, and none of that is run. A look-up answers "unknown",
never "missing", where the source cannot show the answer or the table leaves it out.
`matrix/moves.py` decides what counts as the same object in two releases.
"""

from .lineage import Meaning, are_rivals, meanings, whereabouts
from .records import Place, Symbol
from .renames import RETIRED, SUCCESSORS
