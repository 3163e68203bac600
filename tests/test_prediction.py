import pytest

from albumevents.corrections.user_labels import UserLabel
from albumevents.recognition.recognise import build_prediction

FAMILIES = {"hike": "trip", "camp": "trip", "ski": "trip", "wedding": "celebration"}
NO_USER_LABEL = UserLabel()


@pytest.mark.parametrize(
    ("probabilities", "has_event", "user_event", "expected"),
    [
        ([0.4, 0.3, 0.1, 0.1], True, NO_USER_LABEL, ("hike", "trip", 0.8)),
        ([0.25, 0.2, 0.15, 0], False, NO_USER_LABEL, ("unknown", "trip", 0.6)),
        ([0.2, 0.1, 0.1, 0.1], False, NO_USER_LABEL, ("unknown", None, None)),
        ([0.2, 0.2, 0.2, 0.3], True, NO_USER_LABEL, ("wedding", "celebration", 0.3)),
        ([0.4, 0.3, 0.1, 0.1], True, UserLabel(denied={"hike"}), ("camp", "trip", 0.4)),
        ([0.4, 0.3, 0.1, 0.1], True, UserLabel(["wedding"]), ("wedding", "celebration", 1)),
        ([0.4, 0.3, 0.1, 0.1], True, UserLabel(["regatta"]), ("regatta", None, None)),
        ([0.4, 0.3, 0.1, 0.1], True, UserLabel([]), ("unknown", None, None)),
    ],
)
def test_build_prediction_reports_family_of_event_or_confident_family(
    probabilities, has_event, user_event, expected
):
    prediction = build_prediction(
        dict(zip(FAMILIES, probabilities, strict=True)), has_event, FAMILIES, user_event
    )
    assert (prediction.event, prediction.family, prediction.family_confidence) == pytest.approx(
        expected
    )
