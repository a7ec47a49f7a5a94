"""The ensemble comparison and the three analyses of Chowdhury et al., with their plots.

    python -m benchmarks.accuracy.ensembles FEATURES.h5... --episodes 50 --plots docs/images

Each feature file is one data set. The library is the paper's CNNs that the files hold. Its rivals are BiT where the
files hold it (`libfs extract --library paper --backbone bit`), and its own ResNets and DenseNets.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import libfs
from libfs.episodes.data import Data, gather
from libfs.experiments.plots import plot_analysis, plot_comparison
from libfs.features.passes import Settings


def read(path: Path) -> Data:
    return replace(gather(path, None, lambda _: None, settings=Settings()), name=path.stem.partition("-")[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", nargs="+", type=Path)
    parser.add_argument("--episodes", type=int, default=600)
    parser.add_argument("--problems", type=int, default=50)
    parser.add_argument("--plots", type=Path, default=Path())
    arguments = parser.parse_args()
    sets = [read(path) for path in arguments.features]
    held = [block.backbone for block in sets[0].blocks]
    families = {family: [name for name in held if name.startswith(family)] for family in ("resnet", "densenet", "bit")}
    members, rivals = families["resnet"] + families["densenet"], {name: own for name, own in families.items() if own}
    first, *rest = (libfs.compare(data, episodes=arguments.episodes, members=members, rivals=rivals) for data in sets)
    comparison = sum(rest, first)
    print(comparison.to_markdown(), flush=True)
    plot_comparison(comparison, arguments.plots / "ensembles.png")
    analysis = libfs.analyze({data.name: data for data in sets}, problems=arguments.problems)
    print(analysis.to_markdown())
    plot_analysis(analysis, arguments.plots / "analysis.png")


if __name__ == "__main__":
    main()
