"""What a large recording costs: `python -m benchmarks.recordings`. Times are CPU times."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from toolrig.testing.sandbox import Upstream, UpstreamRequest

API, MEGABYTES = "https://api.shop.test", 100


def write(file: Path, rows: int) -> int:
    headers = [{"name": f"x-header-{n}", "value": f"the value of header {n}"} for n in range(12)]
    with file.open("w") as out:
        out.write('{"log": {"entries": [')
        count = 0
        while out.tell() < MEGABYTES * 10**6:
            text = json.dumps([{"id": count + n, "name": "Henderson & Co"} for n in range(rows)])
            request = {"method": "GET", "url": f"{API}/orders/{count}?full=1", "headers": headers}
            content = {"mimeType": "application/json", "text": text}
            response = {"status": 200, "headers": headers, "content": content}
            out.write("," * bool(count) + json.dumps({"request": request, "response": response}))
            count += 1
        out.write("]}}")
    return count


def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        count = write(file := Path(folder, "large.har"), rows)
        started = time.process_time()
        [playback] = Upstream(url=API, recording=file).sources()
        print(f"{count:,} entries load in {time.process_time() - started:.1f} s")
        for label, path in (("has", f"/orders/{count - 1}"), ("lacks", f"/orders/{count}")):
            started = time.process_time()
            playback(UpstreamRequest("shop", "GET", path, "full=1"))
            print(f"a request that it {label}: {(time.process_time() - started) * 1000:.1f} ms")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000} MB")


if __name__ == "__main__":
    main(rows=int(sys.argv[1]) if sys.argv[1:] else 10)
