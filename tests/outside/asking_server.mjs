// A server on the official TypeScript SDK 1, with sessions: on stdio, or on the port it is given.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { InMemoryEventStore } from "@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const text = (said) => ({ content: [{ type: "text", text: said }] });
const question = { message: "Sure?", requestedSchema: { type: "object", properties: {} } };

function build() {
  const mcp = new McpServer({ name: "asking", version: "1" }, { capabilities: { logging: {} } });
  let writes = 0;
  // With no related request, the SDK sends a question or a log on the session's GET stream.
  mcp.registerTool("ask", {}, async () => {
    if (!mcp.server.getClientCapabilities().elicitation) return text("nobody to ask");
    await mcp.server.sendLoggingMessage({ level: "info", data: "about to ask" });
    return text((await mcp.server.elicitInput(question)).action);
  });
  mcp.registerTool("hang_up", {}, async (extra) => {
    extra.closeSSEStream();
    return text(`write ${++writes}`);
  });
  return mcp;
}

if (process.argv[2]) {
  const sessions = new Map();
  createServer(async (request, response) => {
    let transport = sessions.get(request.headers["mcp-session-id"]);
    if (!transport) {
      transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => sessions.set(id, transport),
        eventStore: new InMemoryEventStore(),
        retryInterval: 20,
      });
      await build().connect(transport);
    }
    await transport.handleRequest(request, response);
  }).listen(Number(process.argv[2]), "127.0.0.1");
} else {
  await build().connect(new StdioServerTransport());
}
