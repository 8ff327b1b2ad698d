"""Benchmark data. `python -m benchmarks.datasets` builds the real sets and caches them outside git.

WordNet 3.0 (Princeton University) comes from Debian's `wordnet-base`, and Fashion-MNIST (Zalando
Research) from `dataset-fashion-mnist`. The generated sets need no files.
"""

import gzip
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

CACHE = Path(os.environ.get("GPUCLUST_DATA", Path.home() / ".cache" / "gpuclust"))
WORDNET_FILES = Path("/usr/share/wordnet")
FASHION_FILES = Path("/usr/share/datasets/fashion-mnist")


def glosses() -> list[str]:
    return [
        line.split("|", 1)[1].strip()
        for part in ("noun", "verb", "adj", "adv")
        for line in (WORDNET_FILES / f"data.{part}").read_text().splitlines()
        if not line.startswith(" ")  # the licence header is indented
    ]


def embed(texts: list[str], name: str) -> np.ndarray:
    """Unit-length, mean-pooled 384-d embeddings."""
    import torch
    from tqdm import tqdm
    from transformers import AutoModel, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(name)(texts, truncation=True, max_length=128)["input_ids"]
    model = AutoModel.from_pretrained(name).requires_grad_(False)
    lengths = np.array([len(ids) for ids in tokens])
    X = np.empty((len(texts), 384), np.float32)
    for length in tqdm(np.unique(lengths), desc="embedding"):  # equal lengths need no padding
        rows = np.flatnonzero(lengths == length)
        for batch in np.array_split(rows, -(-len(rows) // 64)):
            X[batch] = model(torch.tensor([tokens[i] for i in batch])).last_hidden_state.mean(dim=1).numpy()
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def build_wordnet() -> np.ndarray:
    """WordNet's 117,659 glosses, by MiniLM."""
    return embed(glosses(), "sentence-transformers/all-MiniLM-L6-v2")


def build_e5() -> np.ndarray:
    """Every second gloss, by a model whose vectors share one strong direction."""
    return embed([f"query: {gloss}" for gloss in glosses()[::2]], "intfloat/e5-small-v2")


def build_fashion() -> np.ndarray:
    """Fashion-MNIST's 70,000 images as 784 values in [0, 1]."""
    parts = [
        gzip.decompress((FASHION_FILES / f"{part}-images-idx3-ubyte.gz").read_bytes()) for part in ("train", "t10k")
    ]
    pixels = np.concatenate([np.frombuffer(part, np.uint8, offset=16) for part in parts])
    return pixels.reshape(-1, 784).astype(np.float32) / 255


BUILDERS: dict[str, Callable[[], np.ndarray]] = {"fashion": build_fashion, "wordnet": build_wordnet, "e5": build_e5}


def cached_path(name: str) -> Path:
    return CACHE / f"{name}.npy"


def embedding_like(n: int, d: int, seed: int = 0) -> np.ndarray:
    """Unit rows with a decaying spectrum, drawn around 2,000 overlapping topics of unequal size."""
    random = np.random.default_rng(seed)
    rank = np.arange(d)
    spectrum = ((rank + 8.0) ** -0.3 * np.exp(-((rank / (0.6 * d)) ** 2))).astype(np.float32)
    mixing = spectrum[:, None] * np.linalg.qr(random.normal(size=(d, d)))[0].astype(np.float32)
    topics = 0.7 * random.standard_normal((2000, d), dtype=np.float32)
    shares = random.dirichlet(np.ones(len(topics)))
    X = np.empty((n, d), np.float32)
    for block in np.array_split(X, -(-n // 50_000)):
        latent = topics[random.choice(len(topics), len(block), p=shares)]
        block[:] = (latent + random.standard_normal(block.shape, dtype=np.float32)) @ mixing
        block /= np.linalg.norm(block, axis=1, keepdims=True)
    return X


def planar_clusters(k: int, layout: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """2-d rows from k Gaussian clusters, and the true centres.

    "touching" clusters are of equal size, with centres from 3.5 deviations apart. "unbalanced" ones
    stand from 8 deviations apart, and a third of them are twenty times as large as the rest.
    """
    random = np.random.default_rng([k, seed])
    gap = 3.5 if layout == "touching" else 8.0
    centres = np.empty((0, 2))
    while len(centres) < k:
        point = random.uniform(0, 1.5 * gap * np.sqrt(k), 2)
        if (np.linalg.norm(centres - point, axis=1) >= gap).all():
            centres = np.vstack([centres, point])
    sizes = np.full(k, 150) if layout == "touching" else np.where(np.arange(k) % 3, 30, 600)
    return random.permutation(np.repeat(centres, sizes, axis=0) + random.normal(size=(sizes.sum(), 2))), centres


def projection_like(n: int, d: int, seed: int = 0) -> np.ndarray:
    """Short rows, as UMAP leaves them: 60 Gaussian clusters of unequal size and spread, and 5% of strays."""
    random = np.random.default_rng(seed)
    which = random.choice(60, n, p=random.dirichlet(np.full(60, 2.0)))
    spreads = random.uniform(0.15, 0.6, 60)[which, None]
    X = random.uniform(-15, 15, (60, d))[which] + spreads * random.normal(size=(n, d))
    strays = random.random(n) < 0.05
    X[strays] = random.uniform(-17, 17, (strays.sum(), d))
    return X.astype(np.float32)


def with_copies(X: np.ndarray) -> np.ndarray:
    """As many rows, drawn from a tenth of them by Zipf's law."""
    odds = 1 / np.arange(1, len(X) // 10 + 1)
    return X[np.random.default_rng(0).choice(len(odds), len(X), p=odds / odds.sum())]


def sample(X: np.ndarray, n: int) -> np.ndarray:
    return X[np.random.default_rng(0).permutation(len(X))[:n]]


if __name__ == "__main__":
    CACHE.mkdir(parents=True, exist_ok=True)
    for name, build in BUILDERS.items():
        if not cached_path(name).exists():
            np.save(cached_path(name), build())
        print(cached_path(name))
