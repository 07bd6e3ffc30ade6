"""Every change that can be made to a run's record, as pure functions.

`requests` has what people ask for, `status` what the agents report, and `changes` what the keeper
decides. Other packages pass these to the store, and never edit a stored record themselves.
"""
