"""The general monitor: each subformula is a signal, worked out piece by piece from its operands'.

Verdicts and robustness share all of it, since truth is the robustness that is plus or minus
infinity. Apart from `atoms`, this is scalar code for one lane at a time.
"""
