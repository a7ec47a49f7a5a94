"""Classifiers on features. Each is a scikit-learn estimator, and also runs batched over episodes."""

from typing import Any

from libfs.errors import unknown_name
from libfs.heads.auto import Auto
from libfs.heads.auto_transductive import AutoTransductive
from libfs.heads.baseline import Baseline, BaselinePlusPlus
from libfs.heads.ensemble import Ensemble
from libfs.heads.estimator import Head
from libfs.heads.mahalanobis import Mahalanobis, TransductiveMahalanobis
from libfs.heads.mlp import MLP
from libfs.heads.neighbours import Matching, ProtoNet, SimpleShot
from libfs.heads.pt_map import PTMAP
from libfs.heads.rectified import BDCSPN, LaplacianShot
from libfs.heads.ridge import Ridge
from libfs.heads.tuning import TIM, AlphaTIM, Finetune, TransductiveFinetune

HEADS: dict[str, type[Head]] = {
    "auto": Auto,
    "mlp": MLP,
    "baseline": Baseline,
    "baseline++": BaselinePlusPlus,
    "protonet": ProtoNet,
    "mahalanobis": Mahalanobis,
    "ridge": Ridge,
    "matching": Matching,
    "simpleshot": SimpleShot,
    "finetune": Finetune,
    "auto-transductive": AutoTransductive,
    "transductive-mahalanobis": TransductiveMahalanobis,
    "bd-cspn": BDCSPN,
    "laplacianshot": LaplacianShot,
    "tim": TIM,
    "alpha-tim": AlphaTIM,
    "pt-map": PTMAP,
    "transductive-finetune": TransductiveFinetune,
}
# Heads that only a stored file can name, since they need trained `weights`. `libfs.training.learner` enters its own.
TRAINED_HEADS: dict[str, type[Head]] = {}


def make(name: str, *, ensemble: str | None = None, **parameters: Any) -> Head:
    """The head of that name. With `ensemble` "hard" or "soft", one copy is fitted per backbone of `blocks`."""
    kind = (HEADS | TRAINED_HEADS if "weights" in parameters else HEADS).get(name)
    if kind is None:
        raise unknown_name("head", name, HEADS)
    known = kind().get_params()
    if wrong := next((key for key in parameters if key not in known), None):
        raise unknown_name(f"{name} parameter", wrong, known)
    head = kind(**parameters)
    if ensemble is not None:
        head = in_ensemble(head, ensemble)
    head.check_parameters()
    return head


def in_ensemble(head: Head, voting: Any) -> Ensemble:
    if voting not in ("hard", "soft"):
        raise unknown_name("ensemble", str(voting), ["hard", "soft"])
    return Ensemble(head, voting, blocks=getattr(head, "blocks", None), calibrate=getattr(head, "calibrate", False))


def name_of(head: object) -> str | None:
    """The name of this head's exact class."""
    return next((name for name, kind in (HEADS | TRAINED_HEADS).items() if type(head) is kind), None)
