"""The texts that photos are scored against."""

from pathlib import Path
from typing import TypedDict

from albumevents.errors import UserError
from albumevents.features.phrases import load_background
from albumevents.library.labels import NO_LABEL, SCENE, is_no_label
from albumevents.recognition.vocabulary import Vocabulary, load_vocabulary

DATA_DIRECTORY = Path(__file__).parent


class Texts(TypedDict):
    """The vocabularies and background descriptions that photos are scored against."""

    events: Vocabulary
    no_event: list[str]
    scenes: Vocabulary
    no_scene: list[str]
    blank: list[str]


def load_texts(events: Vocabulary, scenes: Path | None) -> Texts:
    """Return the texts for `events` and the file `scenes`, or the built-in scenes if None."""
    if scenes and not scenes.is_file():
        raise UserError(f"There is no file {scenes}: check `scenes`.")
    scene_vocabulary = load_vocabulary(scenes or DATA_DIRECTORY / "scenes.yaml")
    if name := next(filter(is_no_label, scene_vocabulary), None):
        raise UserError(
            f"{scenes}: `{NO_LABEL[SCENE]}` is reserved for when no scene fits; remove `{name}`."
        )
    groups = load_vocabulary(DATA_DIRECTORY / "no_scene.yaml")
    # The user's scenes may be among our other places.
    no_scene = [*groups["blank"], *groups["close"], *([] if scenes else groups["other places"])]
    return Texts(
        events=events,
        no_event=load_background(),
        scenes=scene_vocabulary,
        no_scene=no_scene,
        blank=groups["blank"],
    )


def list_text_prompts(texts: Texts) -> list[str]:
    """Return every prompt that must be encoded to score photos against `texts`."""
    from albumevents.recognition.zero_shot import list_prompts  # Planning must not import NumPy.

    return [
        *list_prompts(texts["events"], texts["no_event"]),
        *list_prompts(texts["scenes"], texts["no_scene"]),
    ]
