"""A policy as the teacher of trees, which have a head for each part of the action."""

import numpy as np

from ...experience.choosing import PolicyInput, decided_in, states_of_head
from ...experience.steps import View
from ...policy.linear import LinearPolicy
from ...policy.tree import Roots
from ...settings import Plain
from ...spaces.choice import best_legal
from .growing import Grower, ImitationData, imitation_data


class Teacher:
    """`problem` is that of the trees. It may gain sums, which the policy does not see."""

    def __init__(self, policy: LinearPolicy) -> None:
        self.policy, self.problem = policy, policy.problem.by_parts()
        self.actions, self.heads = self.problem.actions, range(len(self.problem.actions.heads))

    def values(self, states: View, head: int) -> np.ndarray:
        """[row, level]: Q of this head's levels, if the later ones are then the best."""
        if self.actions is self.policy.problem.actions:
            return self.policy.heads[head].q_table(states.obs)
        parts, count = self.actions.heads, self.actions.trailing
        q = self.policy.q_table(states.obs[:, :-count])
        masks = states.legal.reshape(-1, *parts.exists.shape)
        fits = (states.obs[:, None, -count:][..., :head] == parts.joint[:, :head]).all(2)
        fits &= masks[:, np.arange(head, count), parts.joint[:, head:]].all(2)
        q = np.where(fits, q, q.min(1, keepdims=True)).reshape(len(q), *parts.sizes)
        return np.moveaxis(q, head + 1, 1).reshape(len(q), parts.sizes[head], -1).max(2)

    def choose(self, sight: PolicyInput) -> np.ndarray:
        states = View(sight.obs, sight.masks.reshape(len(sight.obs), -1))
        return best_legal(self.values(states, sight.head), sight.legal)

    def regrouped(self, states: View) -> View:
        """States that the policy has visited, as the trees would meet them."""
        if self.actions is self.policy.problem.actions:
            return states
        legal = self.actions.legal_of_joint(states.legal)
        return decided_in(self.actions, self.choose, states.obs, legal)[0]

    def labelled(self, states: View) -> ImitationData:
        """With a regret for each of the flags."""
        regret = np.zeros(states.legal.shape, np.float32)
        for p in self.heads:
            own = states_of_head(states, self.actions, p)
            regret[:, self.actions.flags_of(p)] = imitation_data(own, self.values(states, p)).regret
        return ImitationData(*states, regret)

    def of_head(self, given: ImitationData, head: int) -> tuple[tuple, ImitationData]:
        """The variables that a head may ask about, and its share of what is `labelled`."""
        count, flags = len(self.problem.sizes) + head, self.actions.flags_of(head)
        own = ImitationData(given.obs[:, :count], given.legal[:, flags], given.regret[:, flags])
        return self.actions.heads.variables(self.problem.variables)[:count], own

    def growers(self, given: ImitationData) -> list[Grower]:
        return [Grower(*self.of_head(given, p)) for p in self.heads]

    def against(self, trees: Roots, states: View) -> Plain:
        """How far some trees are from the policy."""
        rows, lost = np.arange(len(states.obs)), []
        for p, root in enumerate(trees.each):
            own, q = states_of_head(states, self.actions, p), self.values(states, p)
            lost.append(q[rows, best_legal(q, own.legal)] - q[rows, root.choose(own)])
        agrees = float(np.mean(np.array(lost) == 0))
        return {"agrees": agrees, "Q lost a step": float(np.sum(lost, 0).mean())}
