"""`libfs.benchmark`: heads scored on the same episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

from libfs._support.progress import Progress
from libfs.blocks import Block
from libfs.data.tally import Tally
from libfs.episodes.evidence import gather_evidence
from libfs.episodes.labelled import gather, select
from libfs.episodes.protocol import Protocol
from libfs.episodes.results import Report
from libfs.episodes.samplers import Sampler
from libfs.episodes.selection import ClassNames
from libfs.errors import LibfsError
from libfs.experiments.contenders import Contender, check_same_images, name_heads
from libfs.experiments.learners import Learners, check_learners, describe_learners, gather_for_learners, plan_learners
from libfs.extractors.naming import BackboneNames
from libfs.features.settings import Settings, connected
from libfs.heads import Auto, Head


def benchmark(
    features: Any,
    labels: Any = None,
    head: Any = None,
    *,
    head_params: Mapping[str, Any] | None = None,
    ensemble: str | None = None,
    names: bool = False,
    views: bool = False,
    learner: Learners | None = None,
    adapt: bool = False,
    learner_params: Mapping[str, Any] | None = None,
    ways: int | Sequence[int] = 5,
    shots: int | Sequence[int] = 1,
    queries: int = 15,
    episodes: int = 600,
    seed: int = 0,
    dirichlet: float | None = None,
    sampler: str | Sampler | None = None,
    blocks: Sequence[Block] | None = None,
    classes: ClassNames | None = None,
    library: BackboneNames | None = None,
    n_jobs: int | None = None,
    tally: Tally | None = None,
    **settings: Any,
) -> Report:
    """Score heads on the same few-shot episodes, for every combination of `ways` and `shots`.

    Parameters
    ----------
    features
        An array of features [n, d], or images in any form that `libfs.read_source` takes.
    labels : sequence, optional
        One label per row or image, unless the images bring their labels.
    head : optional
        A name, a head or any scikit-learn classifier; or a list of them, or a dict by name. The default is "auto",
        or none if there is just a learner.
    head_params : dict, optional
        For the heads given by name: ``KEY`` is set on each that has it, and ``HEAD.KEY`` on that one. With no head,
        they go to the learners.
    ensemble : {"hard", "soft"}, optional
        Fits each head once per backbone.
    names, views : bool, default False
        Let `auto` use the class names, and extra views of the examples, as `fit` does. The report marks it so.
        Views take up to six times the extraction.
    learner : optional
        A file from `libfs train`, or what `libfs.train` returns; or a list of them, or a dict by name.
    adapt : bool, default False
        Also scores the learners with further adaptation.
    learner_params : dict, optional
        Parameters for the learners' heads.
    ways, shots : int or list of int, default 5 and 1
        Classes per episode, and labelled images per class.
    queries : int, default 15
        Queries per class.
    episodes : int, default 600
    seed : int, default 0
    dirichlet : float, optional
        Draws each episode's query proportions from a Dirichlet distribution of this concentration.
    sampler : {"meta-dataset", "meta-dataset-grouped"}, optional
        In place of fixed ways, shots and queries.
    blocks : list of Block, optional
        Describes the columns of an array.
    classes : list or path, optional
        Names of classes or of their parent folders to keep, or a text file of them.
    library : str or list, optional
        The backbones. By default, those of a feature file, or else "default".
    n_jobs : int, optional
        joblib workers for classifiers that are not libfs heads.
    tally : Tally, optional
        Skips and counts unreadable images.
    **settings
        `device`, `cache` and the other keywords of `libfs.Settings`.

    Returns
    -------
    Report

    Examples
    --------
    >>> report = libfs.benchmark("labelled/", head=["protonet", "ridge"], ways=3, shots=[1, 2], queries=2)
    >>> difference = report.find("ridge", shots=2).minus(report.find("protonet", shots=2))
    >>> len(report), report.find("ridge", shots=2).accuracy
    (4, 100.0)
    """
    protocol = Protocol(ways, shots, queries, episodes, seed, dirichlet, sampler)
    how = Settings.from_keywords(settings)
    examples = select(features, labels, blocks=blocks, classes=classes, tally=tally)
    has_heads = head is not None or library is not None or ensemble is not None or not learner
    named = name_heads("auto" if head is None else head, seed, head_params, ensemble) if has_heads else {}
    for_learners = learner_params if has_heads else {**(head_params or {}), **(learner_params or {})}
    runs = plan_learners(learner, protocol, how, adapt=adapt, parameters=for_learners)
    check_learners(runs, examples)
    if (names or views) and not any(isinstance(made, Auto) for made in named.values()):
        raise LibfsError("only the auto head can use names and views.")
    for run in runs:
        for task in protocol.samplers():
            run.learner.check_ways(task.settings()["ways"])

    with connected(how) as how:
        contenders = []
        if named:
            is_batched = all(isinstance(made, Head) for made in named.values()) and not (names or views)
            data = gather(examples, library, how, protocol.check, compact=is_batched)
            contenders += [Contender(name, made, data) for name, made in named.items()]
            if names or views:
                all_episodes = [batch for _, drawn in protocol.draw(data) for batch in drawn]
                evidence = gather_evidence(data, all_episodes, how, names=names, views=views)
                for place, contender in enumerate(contenders):
                    if isinstance(contender.head, Auto):
                        contenders[place] = contender._replace(name=contender.name + evidence.mark, evidence=evidence)
        for run, data in zip(runs, gather_for_learners(runs, examples, protocol, how)):
            contenders.append(Contender(run.name, run.head, data))
        check_same_images(contenders)
        results = []
        for record, drawn in protocol.draw(contenders[0].data):
            for contender in contenders:
                with Progress(contender.name, episodes, "episodes", how.progress) as bar:
                    results.append(contender.score(record, drawn, how.device, bar, n_jobs))
        return Report(results, contenders[0].data.describe(how.device) | describe_learners(runs))
