"""The actions that several screens share, each a function `action_<id>` of the page on top."""
