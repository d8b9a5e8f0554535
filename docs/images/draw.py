"""Draw the manual's pictures. It needs pandas."""

import io
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits, load_wine

from somatlas import SOM, HierarchicalSOM, JITLRegressor, SOMOutlierDetector, plot

FOLDER = Path(__file__).parent


def write(name, png):
    """Write a picture with a palette, which makes it a third of the size."""
    picture = Image.open(io.BytesIO(png)).convert("RGB")
    picture.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1).save(
        FOLDER / f"{name}.png", optimize=True
    )


def save(name, drawn, dpi=75):
    """Write the figure of what a plot function returned."""
    drawn.figure.savefig(png := io.BytesIO(), format="png", dpi=dpi, bbox_inches="tight")
    plt.close("all")
    write(name, png.getvalue())


X, y = load_digits(return_X_y=True, as_frame=True)
y = y.rename("digit")
som = SOM((20, 22), topology="hexagonal").fit(X)
figure, axes = plt.subplots(1, 3, figsize=(15, 3.6), layout="constrained")
plot.distance_map(som, clusters=som.cluster("ward", 10), ax=axes[0])
plot.samples(som, X, y, ax=axes[1])
plot.classification_map(som, X, y, ax=axes[2])
save("digits", figure, dpi=90)
save("prototype-images", plot.prototypes(SOM((8, 11), scale=None).fit(X)), dpi=60)
save("hierarchy", plot.hierarchy(HierarchicalSOM().fit(X), X, y), dpi=90)

X, y = load_wine(return_X_y=True, as_frame=True)
y = y.rename("cultivar")
som = SOM(topology="hexagonal", scale="standard").fit(X)
clusters = som.cluster("ward", 3)
save("wine-planes", plot.component_planes(som, range(12), clusters=clusters), dpi=85)
save("distance-map", plot.distance_map(som, clusters=clusters))
save("hit-map", plot.hit_map(som, X))
save("classification-map", plot.classification_map(som, X, y))
save("samples", plot.samples(som, X, y))
save("labels", plot.labels(som, X, [f"wine {row}" for row in X.index]), dpi=60)
save("prototype-fans", plot.prototypes(SOM((5, 6)).fit(X.iloc[:, :6])), dpi=60)
save("metric-map", plot.metric_map(som, X, X["alcohol"]))
save("score-map", plot.score_map(som, X, X["alcohol"]))
save("rank-map", plot.rank_map(som, X, X["alcohol"]))
save("cluster-map", plot.cluster_map(som, clusters))
save("silhouette", plot.silhouette(som, clusters))
save("elbow", plot.elbow(som, "ward"))
save("learning-curves", plot.learning_curves(som))
methods = [som.cluster(method, 3) for method in ("kmeans", "gmm")]
save("compare-clusterings", plot.compare_clusterings(som, methods))

# A process that drifts from the first cultivar's mean to the second's, and on to the third's.
means = X.groupby(y).mean().reindex(np.linspace(0, 2, 41)).interpolate()
save("trajectory", plot.trajectory(som, means))

# A plant with three loads, read every hour. Later one sensor drifts and another jumps.
rng, hours = np.random.default_rng(0), pd.date_range("2024-01-01", periods=1500, freq="h")
load = np.resize(np.repeat([0, 6, 12, 6, 0, 12], [90, 60, 120, 40, 70, 50]), 1500)
weather = np.sin(np.arange(1500) / 11) + 0.5 * np.sin(np.arange(1500) / 3.8)
readings = np.c_[load, weather] @ [[1, 0.8, 0.3, -0.5, 0.6], [0.2, -0.4, 0.5, 0.3, 0]]
names = ["feed", "pressure", "temperature", "level", "reflux"]
plant = pd.DataFrame(readings + rng.normal(0, 0.1, (1500, 5)), hours, names)
purity = pd.Series(95 + np.sin(load / 4) + weather + rng.normal(0, 0.15, 1500), hours)
purity = purity.rename("purity, %").where(hours.hour % 4 == 0)
sensor = JITLRegressor().fit(plant[:600], purity[:600])
save("predictions", plot.predictions(sensor, plant[:600], purity[:600]))
save("timeline", plot.timeline(sensor, plant, sensor.som_.cluster("ward", 3)))
detector, new = SOMOutlierDetector(contamination=0.01).fit(plant[:1000]), plant[1000:].copy()
new.iloc[350:, 1] += np.linspace(0, 1.5, 150)
new.iloc[150:170, 3] += 1
save("control-chart", plot.control_chart(detector, new))
save("contributions", plot.contributions(detector, new))

stopped = plant.iloc[:, :3] + 100
stopped.iloc[600:800] = rng.normal(0, 0.1, (200, 3))
save("shutdown", plot.component_planes(SOM(topology="hexagonal").fit(stopped)))

waves = np.linspace(0, 1, 120)
peaks = np.exp(-(((waves - np.array([[0.2], [0.5], [0.75]])) / 0.06) ** 2))
save(
    "prototype-lines",
    plot.prototypes(SOM((5, 7), scale=None).fit(rng.dirichlet([1, 1, 1], 500) @ peaks)),
    60,
)

markers = ["CD3", "CD4", "CD8", "CD19", "CD14"]
kinds = np.array([[1, 1, 0, 0, 0], [1, 0, 1, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]])
counts = 300 * kinds[rng.choice(4, 10_000)] * rng.lognormal(0, 0.4, (10_000, 5))
cells = pd.DataFrame(np.arcsinh((counts + rng.normal(0, 3, counts.shape)) / 5), columns=markers)
som = SOM((8, 8), sigma_final=0.3, scale=None).fit(cells)
save("stars", plot.stars(som, layout="tree", clusters=som.cluster()))
