"""The screen of plain text."""

from tpudeck_tui.cockpit.widgets.declaring import HERE, WIDE, Action, Screen

SCREEN = Screen(
    __name__,
    groups=(WIDE,),
    actions=(Action("copy", "c", HERE, "Copy", "Copy to the clipboard", 2),),
)
