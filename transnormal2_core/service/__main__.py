"""The model worker's entry point."""

from ..runtime.worker_process import serve_requests
from .server import Service

if __name__ == "__main__":
    serve_requests(Service().handle_request)
