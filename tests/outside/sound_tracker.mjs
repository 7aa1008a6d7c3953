// examples/tracker/sound.py, on the TypeScript SDK.
import { randomUUID } from "node:crypto";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

const server = new McpServer({ name: "tracker", version: "1" });

function api(method, path, body, headers = {}) {
  return fetch(`https://api.tracker.example${path}`, {
    method,
    body: body && JSON.stringify(body),
    headers: { authorization: `Bearer ${process.env.TRACKER_TOKEN}`, ...headers },
    signal: AbortSignal.timeout(2000),
  });
}

async function checked(answer) {
  if (answer.status >= 500) throw new Error(`The tracker answered ${answer.status}.`);
  if (!answer.ok) throw new Error(`The tracker refused that: ${await answer.text()}`);
  return answer.json();
}

function tool(name, inputSchema, readOnlyHint, work) {
  server.registerTool(name, { inputSchema, annotations: { readOnlyHint } }, async (input) => ({
    content: [{ type: "text", text: JSON.stringify(await work(input)) }],
  }));
}

const key = z.string().regex(/^[A-Z]+-\d+$/);

tool("search_issues", { text: z.string() }, true, async ({ text }) => {
  const answer = await api("GET", `/issues?${new URLSearchParams({ q: text })}`);
  return answer.status === 404 ? [] : (await checked(answer)).items;
});
tool("get_issue", { key }, true, async ({ key }) => checked(await api("GET", `/issues/${key}`)));
tool("create_issue", { title: z.string() }, false, async ({ title }) => {
  const headers = { "idempotency-key": randomUUID() };
  const send = () => api("POST", "/issues", { title }, headers);
  return checked(await send().catch(send));
});
tool("delete_issue", { key }, false, async ({ key }) => {
  const answer = await api("DELETE", `/issues/${key}`);
  if (answer.status !== 404) await checked(answer);
  return "Deleted.";
});

await server.connect(new StdioServerTransport());
