// A tool that tries again when its connection breaks, and its twin, which can tell a repeat.
import { randomUUID } from "node:crypto";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import pg from "pg";
import { z } from "zod";

const INSERT = "insert into notes (text, reference) values ($1, $2) on conflict do nothing";
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
pool.on("connect", (client) => client.on("error", () => {}));
await pool.query("select 1");

async function insert(...values) {
  const client = await pool.connect();
  try {
    await client.query("BEGIN");
    await client.query(INSERT, values);
    await client.query("COMMIT");
    client.release();
  } catch (error) {
    client.release(error);
    throw error;
  }
}

async function twiceAtMost(text, reference) {
  await insert(text, reference()).catch(() => insert(text, reference()));
  return { content: [{ type: "text", text: "Added." }] };
}

const server = new McpServer({ name: "notes", version: "1" });
const takes = { inputSchema: { text: z.string() } };
server.registerTool("careless", takes, ({ text }) => twiceAtMost(text, randomUUID));
server.registerTool("careful", takes, ({ text }) => {
  const reference = randomUUID();
  return twiceAtMost(text, () => reference);
});
await server.connect(new StdioServerTransport());
