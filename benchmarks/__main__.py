"""Run the benchmarks, and print their tables as Markdown."""

import argparse
from importlib.metadata import version
from importlib.util import find_spec

import torch

from benchmarks import (
    applications,
    calls,
    clusters,
    defaults,
    distances,
    faults,
    footprint,
    gpu,
    layer,
    mixed,
    pictures,
    projections,
    quality,
    reading,
    scale,
    sensors,
    series,
    sizes,
    sparse,
    speed,
)
from somatlas import compile_kernels

SECTIONS = {
    section.__name__.removesuffix("_table"): section
    for section in (
        *(speed.large, speed.small, speed.shapes, speed.duplicates),
        *(speed.predict, speed.peak, speed.paper, speed.online),
        *(speed.variants, speed.backends, footprint.memory, footprint.growth, footprint.startup),
        *(sizes.growing, sizes.hierarchy, layer.layer, calls.calls, projections.projections),
        *(defaults.small_maps, defaults.groups, defaults.dirty),
        *(mixed.categories, mixed.penguins, sparse.sparse, distances.distances, series.dtw),
        *(scale.memmap, scale.stream, scale.ranks),
        *(gpu.gpu_fits, gpu.gpu_predict, gpu.gpu_paper, gpu.gpu_auto),
        *(
            clusters.cluster_sets,
            clusters.cluster_noise,
            clusters.cytometry,
            clusters.cluster_speed,
        ),
        *(quality.quality_table, quality.figure),
        *(pictures.drawing, pictures.explorer, pictures.command),
        *(pictures.command_memory, reading.reading, calls.input_calls),
        *(
            applications.maps,
            applications.retrieval,
            sensors.sensor,
            faults.faults,
            applications.classify,
        ),
    )
}
PACKAGES = ("somatlas", "torch", "numba", "numpy", "fastersom", "torchsom", "minisom", "somoclu")

listing = "\n".join(f"  {name:13} {section.__doc__}" for name, section in SECTIONS.items())
parser = argparse.ArgumentParser(
    "python -m benchmarks",
    epilog=f"sections:\n{listing}",
    formatter_class=argparse.RawTextHelpFormatter,
)
parser.add_argument("sections", nargs="*", help="default: all that need no GPU")
parser.add_argument("--device", default="cuda", help="of the gpu_ sections")
parser.add_argument("--gas-turbine", metavar="CSV", help="UCI data set 551, in one file")
parser.add_argument(
    "--tennessee-eastman", metavar="DIR", help="normal-train.csv, normal-test.csv, fault-N.csv"
)
parser.add_argument("--cluster-sets", metavar="DIR", help="*.csv.gz with columns labels0, ...")
parser.add_argument("--debutanizer", metavar="CSV", help="inputs, and a column butane")
parser.add_argument("--embeddings", metavar="NPY", help="sentence embeddings, one to a row")
options = parser.parse_args()
if unknown := set(options.sections) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(unknown)}")

print(
    ", ".join(f"{name} {version(name)}" for name in PACKAGES if find_spec(name)),
    f"on {torch.get_num_threads()} threads",
)
compile_kernels()
for name in options.sections or [name for name in SECTIONS if not name.startswith("gpu_")]:
    SECTIONS[name](options)
