"""Estimate the memory, time and GPUs that each job requests. A local run ignores them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from albumevents.config import KEYWORDS, Settings


class ResourceFormula(NamedTuple):
    megabytes: int
    minutes: int
    megabytes_per_1000_photos: float = 0
    minutes_per_1000_photos: float = 0


# Memory is about 1.5 times the measured peak: see docs/clusters.md.
# Time allows for slow nodes and for files across a network.
RESOURCE_FORMULAS = {
    "brief": ResourceFormula(1000, 5, 1, 0.01),
    "scanning": ResourceFormula(1000, 15, 3, 1),
    "text": ResourceFormula(3000, 20),
    "extraction": ResourceFormula(3800, 30, 1.5, 3),
    "labelling": ResourceFormula(1000, 5, 3.5, 0.05),
    "recognising": ResourceFormula(1700, 5, 3.5, 0.3),
    "comparing": ResourceFormula(1000, 5, 3.5, 1),
    "gallery": ResourceFormula(1000, 10, 2.5, 0.3),
    "training": ResourceFormula(1500, 5, 25, 0.2),
    "views": ResourceFormula(3000, 20, 25, 0.2),
    "crawling": ResourceFormula(1000, 60, 1, 60),
    "word vectors": ResourceFormula(1000, 60),
}
# CUDA's libraries, and the batches that wait for the GPU.
GPU_MEGABYTES = 4000
# Training on networks such as VGG-16 holds several wider features for each photo.
WIDE_FEATURE_FACTOR = 4


@dataclass(frozen=True)
class ResourceEstimator:
    settings: Settings
    photo_count: int

    def get_resources(
        self, kind: str, *, sharded: bool = False, gpu: bool = False
    ) -> dict[str, Any]:
        """Return the Snakemake resources of a rule of this `kind`.

        A `sharded` rule's time is divided by `shards`. A `gpu` rule requests one for `device=cuda`.
        """
        formula, settings = RESOURCE_FORMULAS[kind], self.settings
        photo_thousands = self.photo_count / 1000
        if kind in ("training", "views") and self._has_wide_features:
            photo_thousands *= WIDE_FEATURE_FACTOR
        megabytes = formula.megabytes + formula.megabytes_per_1000_photos * photo_thousands
        # Each shard reads the whole catalog, but encodes only its share.
        thousands_per_job = photo_thousands / (settings.shards if sharded else 1)
        minutes = formula.minutes + formula.minutes_per_1000_photos * thousands_per_job
        gpus = int(gpu and settings.device == "cuda")
        return {
            "mem_mb": _double_per_attempt(megabytes + GPU_MEGABYTES * gpus),
            "runtime": _double_per_attempt(minutes),
            "gpu": gpus,
        }

    def get_group(self, name: str | None) -> str | None:
        """Return the job group `name`, or None for `device=cuda`: a group would sum its GPUs."""
        return None if self.settings.device == "cuda" else name

    @property
    def _has_wide_features(self) -> bool:
        keys = ("image_feature", "scene_feature")
        runs = (self.settings, *self.settings.ablation_settings.values())
        return any(getattr(run, key) != KEYWORDS[key] for run in runs for key in keys)


def _double_per_attempt(initial_value: float) -> Callable[[object, int], int]:
    return lambda wildcards, attempt: math.ceil(initial_value) << (attempt - 1)
