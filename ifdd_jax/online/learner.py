"""Pickles of format 2 name this module."""

from ..algorithms.paper.learner import Learner as Learner
