// Both official TypeScript clients meet each scripted server of a file, in memory. For each server
// this prints what they refused, and whether Ajv holds its schemas to be invalid.
import { readFileSync } from "node:fs";
import { Client as Client2 } from "@modelcontextprotocol/client";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { JSONRPCMessageSchema } from "@modelcontextprotocol/sdk/types.js";
import Ajv from "ajv/dist/2020.js";

console.warn = console.debug = () => {};
const ajv = new Ajv({ strict: false });
const info = { name: "outside", version: "1" };
// The second major lists nothing where tools are not declared, and compiles a schema at the call.
async function useTools(client) {
  const { tools } = await client.listTools();
  if (!tools.length) throw new Error("No tools.");
  await client.callTool({ name: tools[0].name, arguments: {} });
}

const steps = {
  "resources/list": (client) => client.listResources(),
  "resources/templates/list": (client) => client.listResourceTemplates(),
  "prompts/list": (client) => client.listPrompts(),
};

async function refusal(client, { method, answers }) {
  const { promise: dropped, reject } = Promise.withResolvers();
  const transport = {
    async start() {},
    async close() {},
    async send({ id, method, params }) {
      if (id === undefined) return;
      // A cursor that a page gives leads to a last page with nothing on it.
      const answer = structuredClone(answers[params?.cursor === undefined ? method : `${method} end`]);
      // As their own transports do, which drop what is not JSON-RPC.
      const read = JSONRPCMessageSchema.safeParse({ ...answer, id });
      if (read.success) queueMicrotask(() => transport.onmessage(read.data));
      else reject(read.error);
    },
  };
  try {
    await Promise.race([dropped, client.connect(transport).then(() => (steps[method] ?? useTools)(client))]);
    return null;
  } catch (error) {
    return String(error.message).replace(/\s+/g, " ").slice(0, 200);
  }
}

function isInvalid(schema) {
  return schema?.constructor === Object && !ajv.validate("https://json-schema.org/draft/2020-12/schema", schema);
}

const verdicts = [];
for (const server of JSON.parse(readFileSync(process.argv[2], "utf8"))) {
  const isModern = server.revision.startsWith("2026");
  const mode = isModern ? { pin: server.revision } : "legacy";
  const clients = [new Client2(info, { versionNegotiation: { mode } }), ...(isModern ? [] : [new Client1(info)])];
  const refusals = await Promise.all(clients.map((client) => refusal(client, server)));
  const tool = server.answers["tools/list"].result?.tools?.[0];
  verdicts.push({ refusals, invalid: [tool?.inputSchema, tool?.outputSchema].some(isInvalid) });
}
process.stdout.write(JSON.stringify(verdicts), () => process.exit());
