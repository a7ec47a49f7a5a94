"""Classifiers on features. Each is a scikit-learn estimator, and also runs batched over episodes."""

from typing import Any

from libfs.errors import unknown_name
from libfs.heads.auto.head import Auto
from libfs.heads.auto.transductive import AutoTransductive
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


def make(name: str, *, ensemble: str | None = None, **parameters: Any) -> Head:
    """Make a head by its name.

    Parameters
    ----------
    name : str
        A key of `HEADS`. `libfs heads` lists them with their parameters.
    ensemble : {"hard", "soft"}, optional
        Fits one copy of the head per backbone of `blocks`.
    **parameters
        The head's parameters, such as `blocks`, `random_state` and `calibrate`.

    Returns
    -------
    Head
        A scikit-learn classifier on features.

    Examples
    --------
    >>> head = libfs.heads.make("ridge", alpha=0.5).fit([[0.0, 1.0], [1.0, 0.0]], ["up", "right"])
    >>> head.predict([[0.1, 0.9]]).tolist()
    ['up']
    """
    if name not in HEADS:
        raise unknown_name("head", name, HEADS)
    return build(HEADS[name], ensemble, parameters)


def build(kind: type[Head], ensemble: str | None, parameters: dict[str, Any]) -> Head:
    """A head of that class, with its parameters checked."""
    blank = kind()
    if wrong := next((key for key in parameters if key not in blank.get_params()), None):
        raise unknown_name(f"{name_of(blank)} parameter", wrong, blank.get_params())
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
    """The name of this head's exact class: its key in `HEADS`, or the `stored_name` of a trained one."""
    listed = (name for name, kind in HEADS.items() if type(head) is kind)
    return next(listed, vars(type(head)).get("stored_name"))
