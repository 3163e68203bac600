"""Export the tables that the page shows, in a background thread, one export at a time."""

import threading
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from albumevents.corrections.actions import AlbumSelector, Photos
from albumevents.errors import UserError
from albumevents.exports.destination import Destination
from albumevents.exports.folders import export_folders
from albumevents.exports.gallery import export_gallery
from albumevents.exports.results import Results
from albumevents.exports.selection import select
from albumevents.outputs.tables import sort_tables
from albumevents.server.view import View
from albumevents.workflow.failures import explain_server_error


class ExportRequest(BaseModel, extra="forbid"):
    """The JSON body of an export. Without `album` or `photos`, it covers the whole library."""

    kind: Literal["folders", "gallery"]
    destination: Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]*$")]
    best: Annotated[int, Field(ge=1)] | None = None
    album: AlbumSelector | None = None
    photos: Photos | None = None


class Exporter:
    def __init__(self) -> None:
        self.status: dict[str, Any] | None = None
        self._lock = threading.Lock()

    def start(self, request: ExportRequest, view: View) -> None:
        """Start an export. A bad destination raises `UserError`; later errors go to `status`."""
        if not request.destination.startswith(("/", "~/")):
            raise UserError(
                "`destination` must be an absolute path, such as ~/Albums, got "
                f"{request.destination!r}."
            )
        albums, photos = sort_tables(view.state.albums, view.state.photos)
        results = Results(view.context.results, photos, albums, view.state.grouped.hidden)
        Destination(request.destination, request.kind, results)
        if not self._lock.acquire(blocking=False):
            raise UserError("Another export is in progress: wait for it to finish.")
        self._report_progress("Starting", 0, 1)
        threading.Thread(target=self._run_export, args=[request, results], daemon=True).start()

    def _run_export(self, request: ExportRequest, results: Results) -> None:
        export = export_folders if request.kind == "folders" else export_gallery
        try:
            selection = select(
                results,
                albums=[request.album.album] if request.album else None,
                photos=[photo.path for photo in request.photos] if request.photos else None,
                best=request.best,
                progress=self._report_progress,
            )
            report = export(selection, request.destination, progress=self._report_progress)
            outcome = {"text": " ".join([report.summary, *report.notes]), "failed": False}
        except Exception as error:
            outcome = {"text": explain_server_error(error), "failed": True}
        self.status = {**outcome, "share": 1, "done": True}
        self._lock.release()

    def _report_progress(self, text: str, done: int, total: int) -> None:
        self.status = {"text": text, "share": done / max(total, 1), "done": False, "failed": False}
