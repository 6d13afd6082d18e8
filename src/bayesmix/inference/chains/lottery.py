"""How often each dispute is proposed: by what it moves, how stuck the chains are, and how its trials went."""

import dataclasses

import numpy as np

from bayesmix.inference.chains.disputes import Disputes, changes_k
from bayesmix.inference.chains.modes import Modes
from bayesmix.support.arrays import Array, tickets_for

TICKETS = 1 << 15
_LEAST_URGENCY = 0.04  # of a dispute that the chains already pass through freely; a stuck one has 1
_ENOUGH_CROSSINGS = 0.6  # as a share of those that independent draws would make
_FEW_ROWS, _FEW_ANCHORS, _LEVELLING = 4, 4, 0.5
_IF_K_CHANGES = 3.0
#: A mode is deserted if no chain has entered it of late, or still holds it. Most such modes have no mass,
#: so they are proposed less if their softened chance is below the first, and all get at most that share.
_PROMISING_CHANCE, _MOST_FOR_DESERTED = 0.05, 0.25
_FOR_A_DESERTED_MODE, _LARGE_MODE = 0.015, 48  # its share of the proposals at most, from so many rows
_UNTRIED_CHANCE = 0.003  # of a jump to a deserted mode
#: Acceptance is too rare to count in a few trials, so this root of each trial's chance is averaged.
_SOFTENING = 3.0
#: Among the disputes for one change, the weights follow this power of that softened chance.
_SHARPNESS = 2.5
#: A softened chance above the first counts as no better, and from the second on few proposals are needed.
_GOOD_CHANCE, _AMPLE_CHANCE = 0.15, 0.1
#: Any other change below this softened chance loses weight, down to that share.
_POOR_CHANCE, _LEAST_HOPE = 0.004, 0.25
#: Before its trials, a dispute's chance is guessed at a share of its change's: between modes that chains
#: have held, and otherwise. The guess counts as that many trials.
_KNOWN_GUESS, _SCOUTED_GUESS, _GUESSED_TRIES = 0.5, 0.1, 3
_LEAST_LEAD, _MOST_LEADS = 10, 64  # the first is in rows
_IF_LED_AGAIN = 0.25  # for a mode that chains have held and left
_LEAD_SOFTENING = 0.3  # a jump's ratio falls far short of its modes' odds, so it says little beside the size
_TINY = 1e-300


@dataclasses.dataclass(frozen=True)
class Lottery:
    """Each array has an entry for every dispute."""

    weights: Array  # before any trial
    urgency: Array
    applies: Array
    breadth: Array  # how well it is likely to suit partitions that it was not made from
    change: Array  # as `Modes.changes` numbers them
    is_known: Array  # chains have held both of its modes
    is_deserted: Array  # one of them
    prospects: Array  # the rows that it moves, if they are many and its second mode is deserted; or else 0
    tries: Array
    chances: Array  # the sum of its trials' softened chances of acceptance
    merits: Array  # the same, each over the chance that was usual for its change from the same partition

    @classmethod
    def of(cls, disputes: Disputes, modes: Modes, partitions: Array, latest: Array) -> Lottery:
        """`latest` numbers each chain's most recent partitions."""
        urgency = _urgency_of(modes.holds[..., : modes.held].reshape(2, len(modes.pairs), len(latest), -1))
        place, is_held = _places_of(disputes, partitions[0]), _is_held(modes.holds[:, :, latest])
        is_deserted = ~is_held.all(axis=0)
        weights = _weights_of(disputes, urgency, changes_k(partitions, modes.pairs, disputes), place)
        change = modes.changes(place, is_deserted)
        # Few partitions hold a deserted mode, whatever its mass, so its number of disputes must not count.
        allowed = _FOR_A_DESERTED_MODE * np.minimum(disputes.moved / _LARGE_MODE, 1) ** 2 * weights.sum()
        weights = np.where(is_deserted, allowed * weights / np.bincount(change, weights)[change], weights)
        is_prospect = is_held[0] & ~is_held[1] & (disputes.moved >= _LEAST_LEAD)
        return cls(
            weights,
            urgency,
            modes.applies,
            (modes.applies * modes.support) ** 2,
            change,
            modes.holds[1, :, : modes.held].any(axis=1),
            is_deserted,
            disputes.moved * is_prospect / np.maximum(disputes.counts / _FEW_ANCHORS, 1) ** 2,
            *np.zeros((3, len(weights))),
        )

    def add_trials(self, disputes: Array, log_ratios: Array) -> None:
        """From one partition. A ratio is NaN where the dispute did not apply, which counts as a failure.

        Otherwise the best disputes would be those that suit only the partitions that they were made from.
        Partitions differ more than disputes do, so a dispute's merit is judged beside the others tried here.
        """
        chances, count = np.nan_to_num(np.exp(np.minimum(log_ratios, 0) / _SOFTENING)), len(self.tries)
        tries, sums, skill = (
            np.bincount(disputes, minlength=count),
            np.bincount(disputes, chances, count),
            self._skill,
        )
        np.add(self.tries, tries, out=self.tries)
        np.add(self.chances, sums, out=self.chances)
        usual = self._totals(self.chances) / self._totals(self.tries * skill)
        here = (self._totals(sums) + _GUESSED_TRIES * usual) / (self._totals(tries * skill) + _GUESSED_TRIES)
        np.add(self.merits, sums / here, out=self.merits)

    def tickets(self, is_prospecting: bool = False) -> Array:
        """Disputes, each as often as it should be proposed.

        Prospecting goes through the deserted modes, and returns to those whose trials came near to passing.
        """
        if is_prospecting and self.prospects.any():
            weights = self.prospects**0.7 * self.breadth**0.35
            weights *= (np.minimum(self.chances, _PROMISING_CHANCE) + _UNTRIED_CHANCE) / (self.tries + 1)
            weights /= np.sqrt(self._totals(self.prospects > 0))
        else:
            weights = self.weights * self.promise()
            held, deserted = np.bincount(self.is_deserted, weights * self.applies, 2)
            if 0 < _MOST_FOR_DESERTED * held < deserted:
                weights[self.is_deserted] *= _MOST_FOR_DESERTED * held / deserted
        return tickets_for(weights, TICKETS).astype(np.int32)

    def promise(self) -> Array:
        """A factor for each dispute's weight, from how its trials went beside the others for its change.

        No change gains by it. One loses if its jumps are easy or hopeless, but a held one is never given up.
        """
        applied = self.weights * self.applies

        def mean(values: Array, among: Array = applied) -> Array:
            return self._totals(among * values) / self._totals(among)

        tried = applied * (self.tries > 0)
        chances = mean(self._rates, tried) * self._skill / mean(self._skill, tried)
        useful = np.minimum(chances, _GOOD_CHANCE)
        favour = self.breadth * (useful / mean(useful) + 1e-30) ** _SHARPNESS
        favour /= mean(favour)
        reached = mean(useful * favour)
        if_deserted = np.clip(reached / _PROMISING_CHANCE, 0.01, 1) ** 1.5
        hope = np.where(self.is_deserted, if_deserted, np.clip(reached / _POOR_CHANCE, _LEAST_HOPE, 1))
        return favour * hope / (1 + (chances / _AMPLE_CHANCE) ** 2)

    def leads(self) -> Array:
        """A dispute for each of the deserted modes that are likeliest to matter, the likeliest first."""
        worth = self.prospects * np.minimum(self._rates, _POOR_CHANCE) ** _LEAD_SOFTENING
        worth *= np.where(self.is_known, _IF_LED_AGAIN, 1)
        order = np.argsort(-worth, kind="stable")[: np.count_nonzero(worth)]
        return order[np.sort(np.unique(self.change[order], return_index=True)[1])][:_MOST_LEADS]

    @property
    def _rates(self) -> Array:
        return self.chances / np.maximum(self.tries, 1)

    @property
    def _skill(self) -> Array:
        """A dispute's chance relative to its change's."""
        guess = np.where(self.is_known, _KNOWN_GUESS, _SCOUTED_GUESS)
        return (self.merits + _GUESSED_TRIES * guess) / (self.tries + _GUESSED_TRIES)

    def _totals(self, values: Array) -> Array:
        """Over the disputes for the same change as each."""
        return np.bincount(self.change, values)[self.change] + _TINY


def _is_held(on_side: Array) -> Array:
    """From (2 modes) x disputes x chains x draws: whether a chain is in a mode at the end, or has entered it.

    A mode that chains have only left is where they started, or were led, and says nothing of its mass.
    """
    is_after_other = np.logical_or.accumulate(on_side[::-1], axis=3)
    is_late = np.arange(draws := on_side.shape[3]) >= 3 * draws // 4
    return (on_side & (is_after_other | is_late)).any(axis=(2, 3))


def _urgency_of(on_side: Array) -> Array:
    """From (2 modes) x disputes x chains x draws: how rarely the chains pass from one to the other.

    Draws in a third mode are passed over, since one unsteady anchor makes many of those.
    """
    sides, last = on_side[0].astype(np.int8) - on_side[1], np.zeros(on_side.shape[1:3], np.int8)
    crossings = np.zeros(len(sides))
    for side in np.moveaxis(sides, 2, 0):
        crossings += (side * last < 0).sum(axis=1)
        last = np.where(side, side, last)
    one, other = on_side.sum(axis=(2, 3))
    if_independent = 2 * one * other / np.maximum(one + other, 1)
    enough = _ENOUGH_CROSSINGS * if_independent
    return _LEAST_URGENCY + np.clip(1 - (crossings + 1) / (enough + 1), 0, 1) ** 2


def _places_of(disputes: Disputes, labels: Array) -> Array:
    """A number shared by disputes that move about as many rows, and whose first anchors share a cluster."""
    scales = np.log2(np.maximum(disputes.moved, 1)).astype(int)
    return labels[disputes.anchors[disputes.starts[:-1]]].astype(int) * (scales.max() + 1) + scales


def _weights_of(disputes: Disputes, urgency: Array, changes_k: Array, place: Array) -> Array:
    """Before any trial."""
    # A dispute adds about the square of its moved rows to the variance of summaries, and costs its rows.
    weights = urgency * disputes.moved**2 / disputes.rows * np.where(changes_k, _IF_K_CHANGES, 1)
    weights /= 1 + (disputes.omitted / _FEW_ROWS) ** 2  # without an anchor, a large cell seldom moves as one
    weights /= np.maximum(disputes.counts / _FEW_ANCHORS, 1) ** 2  # few partitions vote for such a grouping
    # Without this, one stubborn cluster would leave the others hardly any proposals.
    return weights / np.bincount(place, weights)[place] ** _LEVELLING
