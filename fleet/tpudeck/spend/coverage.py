"""Find whose looks at the cloud a total rests on, since two machines' totals differ by that."""

from collections.abc import Iterable
from sqlite3 import Connection

from tpudeck.model.spend import Coverage
from tpudeck.spend import ledger
from tpudeck.spend.days import Span


def of(db: Connection, projects: Iterable[str], span: Span) -> Coverage:
    machines, watched = set(), 0
    for project in projects:
        folder = f"/spend/{project}/machines/"
        pages = db.execute("SELECT name FROM spend_memos WHERE instr(name, ?)", (folder,))
        machines |= {name.rpartition(folder)[2].partition("/")[0] for (name,) in pages}
        watched += len(ledger.watched(db, project, span))
    return Coverage(len(machines), bool(watched))
