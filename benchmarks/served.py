"""Photos a second through `--endpoint`, against a stand-in that answers in 0.2 s.

python benchmarks/served.py PHOTOS
"""

import argparse
import http.server
import itertools
import json
import multiprocessing
import time
from pathlib import Path

from ciic.captioning.opening import open_captioner
from ciic.views.photos import find_photos


class Slow(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        time.sleep(0.2)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": "A photo."}}]}).encode())

    def log_message(self, *_: object) -> None:
        pass


def main(folder: Path) -> None:
    http.server.ThreadingHTTPServer.request_queue_size = 64
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Slow)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    address, files = (
        f"http://127.0.0.1:{server.server_port}/v1",
        list(map(str, find_photos(folder))),
    )
    for requests in (1, 16):
        captioner = open_captioner("any", endpoint=address, requests=requests).ready()
        start, given = time.monotonic(), itertools.islice(itertools.cycle(files), 40 * requests)
        done = sum("caption" in row for row in captioner.files(given))
        print(f"{requests} in flight: {done / (time.monotonic() - start):.1f} photos a second")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    main(parser.parse_args().photos)
