"""TrustSVD: SVD++ that also learns from whom a user trusts."""

import numpy as np

from toprecs.ranking.data import Profile, Sparse, TrainingData, grouped
from toprecs.ranking.models.rating_model import Weight
from toprecs.ranking.models.svdpp import (
    Pooled,
    SVDpp,
    SVDppOptions,
    implicit_term,
    pooled,
    run_epoch,
)
from toprecs.ranking.training.descent import (
    ByUser,
    Side,
    epochs,
    random_sides,
    shrink,
    zero_side,
)
from toprecs.ranking.training.ridge import affinities, regression, ridge
from toprecs.ranking.training.vectors import Float32, add, dot
from toprecs.state.kernels.jit import Array, fast_kernel


class TrustSVDOptions(SVDppOptions, frozen=True):
    """`trust_weight` is what the error on a trust link counts beside that on a rating.

    `trustee_regularisation` is the penalty on the w.
    """

    trust_weight: Weight = 0.5
    trustee_regularisation: Weight = 10.0


class TrustSVD(SVDpp):
    """SVD++ with Σ w_v / √t added to the user's factors, over the t users v whom they trust.

    The same factors explain the trust graph: the loss gains λ_t·Σ(trust_uv − w_v·p_u)².
    Guo, Zhang and Yorke-Smith, "TrustSVD", 2015.
    """

    options: TrustSVDOptions
    trustees: Array

    def train(self, data: TrainingData, rows: ByUser, rng: np.random.Generator) -> None:
        options = self.options
        links = self._links(data)
        users, items = random_sides(rows, len(data.items), options.factors, rng)
        implicit = implicit_term(rows, items)
        # A w_v answers for its share of the ratings of each user who trusts v.
        trusts = np.diff(links.starts)
        shares = (np.diff(rows.starts) / trusts.clip(1)).repeat(trusts)
        trustees = zero_side(np.bincount(links.columns, shares, len(self.users)), options.factors)
        terms = implicit, Pooled(links.starts, links.columns, trustees)
        for order, rate in epochs(rows, options.epochs, options.learning_rate, rng):
            run_epoch(rows, order, users, items, terms, rate)
            trust_epoch(links, order, users, trustees, rate * np.float32(options.trust_weight))
            self.regularise(rate, users, items)
            shrink(implicit.side, rate, options.implicit_regularisation, 0.0)
            shrink(trustees, rate, options.trustee_regularisation, 0.0)
        self.table, self.implicit = items.table, implicit.side.table
        self.trustees = trustees.table

    def _links(self, data: TrainingData) -> Sparse:
        """Each rater's trust in others, who then join the model's users."""
        index = {user: number for number, user in enumerate(data.users)}
        links = [link for link in data.trust if link[0] in index and link[2] > 0]
        truster = np.array([index[link[0]] for link in links], np.int32)
        trusted = np.array([index.setdefault(link[1], len(index)) for link in links], np.int32)
        weight = np.array([link[2] for link in links], np.float32)
        self.users = list(index)
        starts, order = grouped(truster, len(data.users))
        return Sparse(starts, trusted[order], weight[order])

    def estimate(self, profile: Profile, items: Array) -> Array:
        if not len(profile.trusted):
            return super().estimate(profile, items)
        prior = self.implied(profile) + pooled(self.trustees, profile.trusted)
        values = self.standard(profile.ratings)
        design, targets = regression(self.table.take(profile.items, 0), values)
        root = self.options.trust_weight**0.5
        own = ridge(
            np.concatenate([design, root * self.trustees.take(profile.trusted, 0)]),
            np.concatenate([targets - design @ prior, root * profile.trust]),
            self.penalties(len(values)),
        )
        return affinities(prior + own, self.table.take(items, 0))


@fast_kernel
def trust_epoch(links: Sparse, order: Array, users: Side, trustees: Side, rate: Float32) -> None:
    """One epoch on ½Σ(trust_uv − w_v·p_u)², in steps that never overshoot."""
    for user in order:
        own = users.table[user, :-1]
        for link in range(links.starts[user], links.starts[user + 1]):
            trusted = links.columns[link]
            theirs = trustees.table[trusted, :-1]
            sensitivity = users.step_scale[user] * dot(theirs, theirs) + trustees.step_scale[
                trusted
            ] * dot(own, own)
            step_size = rate * (links.values[link] - dot(own, theirs)) / (1 + rate * sensitivity)
            add(own, step_size * users.step_scale[user], theirs)
            add(theirs, step_size * trustees.step_scale[trusted], own)
