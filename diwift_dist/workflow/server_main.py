"""The private Prefect server's process. It serves an inherited socket, and ends with its parent however that ends."""

import gc
import os
import shutil
import socket
import sys
import threading


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # the parent holds the other end, and never writes
    shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)
    os._exit(0)


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.set_threshold(
        100_000
    )  # starting makes millions of lasting objects, which the collector would scan again and again

    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=True, webserver_only=True, final=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
