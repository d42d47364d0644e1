"""Marks answers to the labs. See docs/teaching.md.

Three kinds of process keep apart what must not meet:

    course      sees the machine: the seed, the lab, every folder and the marks
    └─ checker  one for each submission: sees a copy of it, runs the fabric and judges the goals
       └─ guest the submission's Python, if it has any: sees that copy and its own arguments
"""
