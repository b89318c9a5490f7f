"""HTTP and S3 servers on loopback, into which a test can inject faults."""

import multiprocessing
import os
from contextlib import contextmanager

from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.utils import send_from_directory


class QuietHandler(WSGIRequestHandler):
    def log(self, *_arguments):
        pass


@contextmanager
def serve_requests(handler, **options):
    """Answer each request with `handler(request)`, and yield the server's host and port.

    The server is a fork, since rasterio holds the GIL during some of GDAL's requests. So `handler`
    shares state with the test only through files or `multiprocessing.Value`.
    """
    application = Request.application(handler)
    server = make_server("127.0.0.1", 0, application, True, 1, QuietHandler, **options)
    process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
    process.start()
    try:
        yield f"127.0.0.1:{server.port}"
    finally:
        process.kill()
        process.join()
        server.server_close()


@contextmanager
def serve_directory(root, intercept=lambda request, response: None):
    """Serve the files under `root`, and yield its URL. `intercept` may return another response."""

    def handle_request(request):
        is_file = (root / request.path[1:]).is_file()
        response = Response(status=404)
        if is_file:
            response = send_from_directory(root, request.path[1:], request.environ)
            response.direct_passthrough = False
            response.make_sequence()  # which closes the file
        return intercept(request, response) or response

    with serve_requests(handle_request) as host:
        yield f"http://{host}"


def truncate_response(response, fraction=0.5):
    """Return `response` with its headers, and a connection that closes within its body."""
    body = response.get_data()
    return Response(iter([body[: int(len(body) * fraction)]]), response.status, response.headers)


def set_aws_environment(monkeypatch, endpoint, secret="test"):
    """Replace the AWS and GDAL variables by dummy keys for the loopback `endpoint`."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "GDAL_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://{endpoint}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)


@contextmanager
def serve_bucket(monkeypatch, name, intercept=lambda request: None, secret="test"):
    """Yield a new, empty boto3 bucket. `intercept` may answer any request but an upload."""
    import boto3
    from moto.server import DomainDispatcherApplication, create_backend_app

    s3 = DomainDispatcherApplication(create_backend_app)
    uploads = {"PUT", "POST", "DELETE"}
    with serve_requests(lambda x: (x.method not in uploads and intercept(x)) or s3) as endpoint:
        set_aws_environment(monkeypatch, endpoint, secret)
        yield boto3.Session().resource("s3").create_bucket(Bucket=name)
