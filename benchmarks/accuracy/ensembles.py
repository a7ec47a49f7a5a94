"""The ensemble comparison and the three analyses of Chowdhury et al., with their plots.

    python -m benchmarks.accuracy.ensembles FEATURES.h5... --episodes 50 --plots docs/images

Each feature file is one data set. The library is the paper's CNNs that the files hold. Its rivals are BiT where the
files hold it (`libfs extract --library paper --backbone bit`), and its own ResNets and DenseNets.
"""

import argparse
from pathlib import Path

import libfs
from libfs.experiments.plots import plot_analysis, plot_comparison


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", nargs="+", type=Path)
    parser.add_argument("--episodes", type=int, default=600)
    parser.add_argument("--problems", type=int, default=50)
    parser.add_argument("--plots", type=Path, default=Path())
    arguments = parser.parse_args()
    sets = {path.stem.partition("-")[0]: path for path in arguments.features}
    held = [block.backbone for block in libfs.read_features(arguments.features[0])[2]]
    families = {family: [name for name in held if name.startswith(family)] for family in ("resnet", "densenet", "bit")}
    rivals = {family: members for family, members in families.items() if members}
    library = families["resnet"] + families["densenet"]
    comparison = libfs.compare(sets, episodes=arguments.episodes, library=library, against=rivals)
    print(comparison.to_markdown(), flush=True)
    plot_comparison(comparison, arguments.plots / "ensembles.png")
    analysis = libfs.analyze(sets, problems=arguments.problems)
    print(analysis.to_markdown())
    plot_analysis(analysis, arguments.plots / "analysis.png")


if __name__ == "__main__":
    main()
