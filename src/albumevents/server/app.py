"""The HTTP routes of the gallery page, all under a secret URL prefix."""

import hmac
import mimetypes
from typing import Any

from flask import Blueprint, Flask, Response, abort, request, send_file
from flask.typing import ResponseReturnValue
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException

from albumevents.corrections.actions import ACTION
from albumevents.errors import UserError
from albumevents.outputs.gallery.document import read_assets
from albumevents.outputs.gallery.thumbnail_files import SUFFIX
from albumevents.server import exporting
from albumevents.server.library import LiveLibrary
from albumevents.server.media import FALLBACK_CONTENT_TYPE
from albumevents.workflow.failures import explain_server_error

# Enough to name 100,000 photos in one action.
MAX_BODY_BYTES = 20_000_000
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; media-src 'self'; "
    "img-src 'self' data: blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
SECURITY_HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
IMMUTABLE_CACHE_CONTROL = "private, max-age=31536000, immutable"
JPEG, SCRIPT = "image/jpeg", "text/javascript"


def create_app(library: LiveLibrary, secret: str, hosts: list[str]) -> Flask:
    """Return the Flask app that serves `library` under `/<secret>`, for the names `hosts`."""
    app = Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=hosts, MAX_CONTENT_LENGTH=MAX_BODY_BYTES)
    app.register_blueprint(_create_routes(library), url_prefix="/<secret>")
    app.register_error_handler(Exception, _handle_error)

    @app.before_request
    def authorise_request() -> None:
        if (
            request.headers.get("Origin", expected_origin := f"http://{request.host}")
            != expected_origin
        ):
            abort(403, "Cross-origin requests are not allowed: `Origin` must match `Host`.")
        if not hmac.compare_digest(request.path.split("/")[1].encode(), secret.encode()):
            abort(
                403, "The URL lacks the secret: open the full URL that `albumevents serve` printed."
            )
        (request.view_args or {}).pop("secret", None)

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return app


def _create_routes(library: LiveLibrary) -> Blueprint:
    routes, files, exporter = Blueprint("page", __name__), read_assets(), exporting.Exporter()

    @routes.get("/")
    @routes.get("/index.html")
    def get_page() -> Response:
        return Response(library.get_current_view().html, mimetype="text/html")

    @routes.get("/library.json")
    def get_overview() -> Response:
        return Response(library.get_current_view().json, mimetype="application/json")

    @routes.get("/assets/<name>")
    def get_asset(name: str) -> Response:
        content_type = SCRIPT if name.endswith(".js") else mimetypes.guess_type(name)[0]
        return Response(files.get(f"assets/{name}") or abort(404), mimetype=content_type)

    @routes.get("/data/<name>")
    def get_data_chunk(name: str) -> Response:
        return _create_immutable_response(library.get_data_chunk(f"data/{name}"), SCRIPT)

    @routes.get("/thumbnails/<directory>/<name>")
    def get_thumbnail(directory: str, name: str) -> Response:
        return _create_immutable_response(
            library.loaded.media.get_thumbnail(name.removesuffix(SUFFIX)), JPEG
        )

    @routes.get("/previews/<photo_hash>")
    def get_preview(photo_hash: str) -> Response:
        if image := library.loaded.media.render_preview(photo_hash):
            return _create_immutable_response(image, JPEG)
        # The drive may be unmounted. The browser must not cache this fallback.
        thumbnail_data = library.loaded.media.read_stored_thumbnail(photo_hash)
        return Response(thumbnail_data or abort(404), mimetype=JPEG)

    @routes.get("/originals/<photo_hash>")
    def get_original(photo_hash: str) -> Response:
        path, content_type = library.loaded.media.find_original(photo_hash) or abort(404)
        return send_file(
            path, content_type, as_attachment=content_type == FALLBACK_CONTENT_TYPE, etag=photo_hash
        )

    @routes.get("/status")
    def get_status() -> dict[str, Any]:
        return {**library.get_status(), "export": exporter.status}

    @routes.get("/search")
    def search_library() -> dict[str, Any]:
        return library.search(request.args.get("q", ""))

    @routes.get("/corrections")
    def list_corrections() -> list[dict[str, Any]]:
        return library.list_corrections()

    @routes.post("/corrections")
    def add_correction() -> dict[str, Any]:
        return library.add_correction(ACTION.validate_json(_read_json_body()))

    @routes.delete("/corrections/<path:correction_id>")
    def undo_correction(correction_id: str) -> dict[str, Any]:
        return library.undo_correction(correction_id)

    @routes.post("/lost-corrections")
    def restore_lost_corrections() -> dict[str, Any]:
        _read_json_body()  # Rejects the request of another site's form.
        return library.restore_lost_corrections()

    @routes.delete("/lost-corrections")
    def discard_lost_corrections() -> dict[str, Any]:
        return library.discard_lost_corrections()

    @routes.post("/exports")
    def start_export() -> dict[str, Any]:
        exporter.start(
            exporting.ExportRequest.model_validate_json(_read_json_body()),
            library.get_current_view(),
        )
        return get_status()

    return routes


def _read_json_body() -> bytes:
    """Return the request's body, which must be JSON: a cross-site form cannot send that type."""
    if request.mimetype != "application/json":
        abort(415, f"`Content-Type` must be application/json, got {request.mimetype!r}.")
    return request.get_data()


def _create_immutable_response(content: bytes | None, content_type: str) -> Response:
    """Return a response that is cached indefinitely, for a content-addressed URL, or a 404."""
    return Response(
        content or abort(404),
        mimetype=content_type,
        headers={"Cache-Control": IMMUTABLE_CACHE_CONTROL},
    )


def _handle_error(error: Exception) -> ResponseReturnValue:
    match error:
        case HTTPException():
            return {"error": error.description}, error.code or 400
        case ValidationError():
            first_error = error.errors()[0]
            location = ".".join(map(str, first_error["loc"])) or "The request"
            return {
                "error": f"{location}: {first_error['msg'].removeprefix('Value error, ')}."
            }, 400
    # Flask would log a bug with its URL, which contains the secret.
    return {"error": explain_server_error(error)}, 409 if isinstance(
        error, UserError | OSError
    ) else 500
