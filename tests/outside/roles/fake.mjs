// A tracker in memory. It takes an idempotency key, unless the request has none.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const issues = [];
const byKey = new Map();

createServer(async (request, response) => {
  let answer = issues;
  if (request.method === "POST") {
    const [issue, key] = [await json(request), request.headers["idempotency-key"] ?? Symbol()];
    if (!byKey.has(key)) byKey.set(key, { id: issues.push(issue), ...issue });
    answer = byKey.get(key);
  }
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(answer));
}).listen(process.env.PORT, "127.0.0.1");
