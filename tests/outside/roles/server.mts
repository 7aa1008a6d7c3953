// Viewers list issues, and editors create them too. FAULT plants a fault.
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { createRemoteJWKSet, jwtVerify, type JWTPayload } from "jose";
import { z } from "zod";

const { API, AUDIENCE, FAULT, ISSUER, JWKS_URL, PORT } = process.env as Record<string, string>;
const keys = createRemoteJWKSet(new URL(JWKS_URL));

async function api(init: RequestInit = {}) {
  const answer = await fetch(`${API}/issues`, { ...init, signal: AbortSignal.timeout(2000) });
  if (!answer.ok) throw new Error(`The tracker answered ${answer.status}.`);
  const value = await answer.json().catch(() => Promise.reject(new Error("Unreadable answer.")));
  return { content: [{ type: "text" as const, text: JSON.stringify(value) }] };
}

function serverFor(caller: JWTPayload): McpServer {
  const server = new McpServer({ name: "tracker", version: "1" });
  server.registerTool("list_issues", { annotations: { readOnlyHint: true } }, () => api());
  if ((caller.roles as string[]).includes("editor") || FAULT === "anyone_edits") {
    const inputSchema = { title: z.string(), key: z.string() };
    server.registerTool("create_issue", { inputSchema }, ({ title, key }) => {
      const headers = FAULT === "no_key" ? {} : { "idempotency-key": `${caller.sub} ${key} ${title}` };
      return api({ method: "POST", body: JSON.stringify({ title }), headers });
    });
  }
  return server;
}

createServer(async (request, response) => {
  const token = request.headers.authorization?.replace("Bearer ", "") ?? "";
  const verified = await jwtVerify(token, keys, { issuer: ISSUER, audience: AUDIENCE }).catch(() => null);
  if (!verified) return response.writeHead(401, { "www-authenticate": "Bearer" }).end();
  if (request.headers.origin) return response.writeHead(403).end();
  if (request.method !== "POST") return response.writeHead(405).end();
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await serverFor(verified.payload).connect(transport);
  await transport.handleRequest(request, response);
}).listen(Number(PORT), "127.0.0.1");
