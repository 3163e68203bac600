"""The methods that a run can compare, and the jobs and files that a selection of them needs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

ALL, MODEL, ZERO_SHOT, COARSE = "all", "model", "zero-shot", "coarse"
VIEWS = ("scene", "image", "attribute")
PER_VIEW = ("AgS", "AvS", "FC", "AN")
BASELINES = (*PER_VIEW, "LF-AvS", "LF-FC", "LF-AN", "H-AvS")
# In the order of the tables, with their features. `model` is `refined` or `H-AN`.
FEATURES = {
    **dict.fromkeys(PER_VIEW, VIEWS),
    **dict.fromkeys((*BASELINES[len(PER_VIEW) :], "H-AN"), ("all",)),
    **dict.fromkeys((ZERO_SHOT, "refined", MODEL), ("embedding",)),
}
CUSTOM_FEATURE = "own"
CLASS_FILE, PREDICTION_FILES = ".py", (".csv", ".tsv", ".txt")
# The SVMs that each method is made of.
SVMS = {
    "AgS": ("AgS",),
    "AvS": ("AvS",),
    "LF-AvS": ("AvS", "time"),
    "LF-FC": ("time",),
    "LF-AN": ("time",),
    "H-AvS": ("AvS", "fine"),
}


def format_file_stem(method: str, feature: str = CUSTOM_FEATURE) -> str:
    """Return a name for `method` and `feature` that is safe in paths, wildcards and LaTeX."""
    return re.sub(r"[^\w+-]+", "_", f"{method}-{feature}" if feature in VIEWS else method)


def format_method_name(method: str, feature: str) -> str:
    """Return the name of `method` in tables, followed by `feature` if that is a view."""
    return f"{method}, {feature}" if feature in VIEWS else method


def validate_methods(names: Iterable[str], files: Iterable[Path], saved: str) -> list[str]:
    """Return the built-in `names` in table order, followed by the user's `files`.

    `saved` is the method that `model` stands for. Raises `ValueError` for an unknown name, a
    missing file, a duplicate name or an empty selection.
    """
    # The saved method is listed as `model`.
    all_names = [name for name in FEATURES if not name == saved == "refined"]
    spellings = {name.lower(): [name] for name in FEATURES} | {ALL: all_names}
    selected = set()
    for name in names:
        if name.lower() not in spellings:
            valid_names = ", ".join([ALL, *FEATURES])
            raise ValueError(f"`{name}` is neither a .py or .csv file nor one of {valid_names}")
        selected.update(spellings[name.lower()])
    reserved_names = {
        format_file_stem(name, feature).lower() for name in FEATURES for feature in (*VIEWS, ALL)
    }
    reserved_names.add(COARSE)
    for path in (files := list(dict.fromkeys(files))):
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        if (name := format_file_stem(path.stem).lower()) in reserved_names:
            raise ValueError(f"another method is named `{path.stem}`, so rename {path}")
        reserved_names.add(name)
    if not (selected or files):
        raise ValueError("at least one method is required")
    return [*(name for name in FEATURES if name in selected), *map(str, files)]


@dataclass(frozen=True)
class Methods:
    selected: list[str]
    """The built-in names and file paths, as validated."""
    saved_method: str
    """The method that `model` stands for."""

    def includes_any(self, *names: str) -> bool:
        """Return whether the run needs any of the methods `names`, perhaps as its `model`."""
        return any(self.resolve_name(name) in names for name in self.selected)

    def resolve_name(self, name: str) -> str:
        """Return the method that `name` refers to, which differs only for `model`."""
        return self.saved_method if name == MODEL else name

    @property
    def custom_paths(self) -> list[Path]:
        """The paths of the user's method files."""
        return [Path(name) for name in self.selected if name not in FEATURES]

    @property
    def rows(self) -> list[tuple[str, str]]:
        """Each selected method, paired with each of its features."""
        built_in = (name for name in self.selected if name in FEATURES)
        rows = [
            (name, feature) for name in built_in for feature in FEATURES[self.resolve_name(name)]
        ]
        return rows + [(path.stem, CUSTOM_FEATURE) for path in self.custom_paths]

    @property
    def headlines(self) -> list[tuple[str, str]]:
        """The rows with their own figures, `model` first. Baselines only if there is no other."""
        rows = [row for row in self.rows if row[0] not in BASELINES] or self.rows
        return sorted(rows, key=lambda row: row[0] != MODEL)

    @property
    def baselines(self) -> list[str]:
        return [name for name in self.selected if name in BASELINES]

    @property
    def svms(self) -> list[str]:
        return sorted({svm for name in self.selected for svm in SVMS.get(name, ())})

    @property
    def uses_views(self) -> bool:
        return self.includes_any(*BASELINES, "H-AN")

    @property
    def needs_networks(self) -> bool:
        return self.includes_any("FC", "AN", "LF-FC", "LF-AN")

    @property
    def needs_label_vectors(self) -> bool:
        return self.needs_networks or self.includes_any("H-AN")

    @property
    def studies_attention(self) -> bool:
        """Whether AN is also trained without its label loss, and at each m."""
        return self.includes_any("AN")

    @property
    def parts(self) -> list[str]:
        """The trained files of each seed that the evaluation reads."""
        conditions = [
            (["baselines"], bool(self.baselines)),
            ([f"networks-{view}" for view in VIEWS], self.includes_any("AN")),
            ([COARSE, "confusion", "clusters", "fusion", "predictions"], self.includes_any("H-AN")),
            ([ZERO_SHOT], self.includes_any(ZERO_SHOT)),
            (["refined", "learning_curve"], self.includes_any("refined")),
            ([get_custom_part_name(path) for path in self.custom_paths], True),
        ]
        return [name for names, is_needed in conditions if is_needed for name in names]

    @property
    def prediction_parts(self) -> list[str]:
        """The `parts` that an ablation trains, which exclude the learning curve."""
        return [name for name in self.parts if name != "learning_curve"]

    def list_output_files(self, *, with_photos: bool) -> dict[str, list[str]]:
        """Return the paths under `evaluation/`, by their category in Snakemake's report."""

        def list_names(stem: str, suffixes: str, is_written: bool = True) -> list[str]:
            return [f"{stem}.{suffix}" for suffix in suffixes.split() if is_written]

        matrices = [format_file_stem(*row) for row in self.rows] + [COARSE] * self.includes_any(
            "H-AN"
        )
        return {
            "Results": [
                *list_names("methods", "csv md tex png pdf"),
                *("runs.csv", "predictions.csv", "comparisons.csv", "importance.csv"),
                "figures.tex",
            ],
            "Data set": [*list_names("dataset", "csv tex"), "overlap.csv"],
            "Events": [
                *list_names("events", "csv tex"),
                *list_names("confusion", "png pdf"),
                *list_names("clusters", "csv tex", self.includes_any("H-AN")),
                "mistakes.csv",
                *list_names("mistakes", "jpg pdf", with_photos),
            ],
            "Confusion matrices": [f"confusion/{name}.csv" for name in matrices],
            "Attention": [
                *list_names("attention", "jpg pdf", self.includes_any("AN") and with_photos),
                *list_names("accuracy_by_m", "csv png pdf", self.includes_any("AN")),
                *list_names("label_loss", "csv tex", self.includes_any("AN")),
            ],
            "Learning curve": list_names(
                "learning_curve", "csv png pdf", self.includes_any("refined")
            ),
        }


def get_custom_part_name(path: Path) -> str:
    """Return the name of the trained file with the predictions of the user's method at `path`."""
    kind = "class" if path.suffix.lower() == CLASS_FILE else "sheet"
    return f"own-{kind}-{format_file_stem(path.stem)}"
