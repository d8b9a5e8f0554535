"""Map scikit-learn's handwritten digits, and print the map's errors and the time it took."""

import time

from sklearn.datasets import load_digits

from somatlas import SOM

X = load_digits().data
start = time.perf_counter()
som = SOM().fit(X)
seconds = time.perf_counter() - start

rows, cols = som.grid_.shape
print(f"Mapped {len(X):,} digits onto {rows}x{cols} neurons in {seconds:.2f} s")
print(f"Quantization error (QE): {som.quantization_error(X):.2f}")
print(f"Topographic error (TE):  {som.topographic_error(X):.1%}")
