// An official TypeScript client calls each tool with n = 0, 1, ..., and prints what went wrong.
// Arguments: the client's major version, a revision, how many calls for each tool, and a URL.
const [major, revision, count, url] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } =
  major === "1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");
const client = new Client(
  { name: "outside", version: "1" },
  { versionNegotiation: { mode: revision.startsWith("2026") ? { pin: revision } : "legacy" } },
);
await client.connect(new StreamableHTTPClientTransport(new URL(url)));

// Having listed, the client checks each result against its tool's output schema.
const { tools } = await client.listTools();
const refused = {};
let accepted = 0;
for (const { name } of tools) {
  for (let n = 0; n < Number(count); n++) {
    try {
      const result = await client.callTool({ name, arguments: { n } });
      if (result.isError) throw new Error(result.content[0].text);
      accepted++;
    } catch (error) {
      refused[name] ??= `n = ${n}: ${error.message}`;
    }
  }
}
await client.close();
console.log(JSON.stringify({ accepted, refused }));
