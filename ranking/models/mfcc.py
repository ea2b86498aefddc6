"""MFCC: neighbourhood-regularised matrix factorisation within co-clusters."""

from toprecs.ranking.model import Epochs
from toprecs.ranking.models.ccpmf import CCPMF, Count, Share
from toprecs.ranking.models.nhpmf import NHPMF, NHPMFOptions


class MFCCOptions(NHPMFOptions, frozen=True):
    """The options of `nhpmf` and of `ccpmf`. A struct cannot inherit fields from both."""

    clusters: Count = 4
    cluster_rounds: Epochs = 12
    exclusivity: Share = 0.0
    sharing: Share = 1.0
    threads: Count | None = None


class MFCC(NHPMF, CCPMF):
    """NHPMF in each of CCPMF's clusters, with neighbours sought only within the cluster.

    A reconstruction of Ji, Hu, Yang and Liu's method; docs/rankers.md says where it departs.
    """

    options: MFCCOptions  # type: ignore[assignment]
