// An official TypeScript client connects with no token, and prints what it can then do as JSON.
// Arguments: its major version, a revision, a URL and the issuer's.
const [major, revision, url, expectedIssuer] = process.argv.slice(2);
const modules = major === "1"
  ? ["index", "streamableHttp", "auth-extensions"].map((name) => `@modelcontextprotocol/sdk/client/${name}.js`)
  : ["@modelcontextprotocol/client"];
const { Client, StreamableHTTPClientTransport, ClientCredentialsProvider } =
  Object.assign({}, ...await Promise.all(modules.map((name) => import(name))));

const authProvider = new ClientCredentialsProvider({ clientId: "host", clientSecret: "made-up", expectedIssuer });
const client = new Client(
  { name: "outside", version: "1" },
  { versionNegotiation: { mode: revision.startsWith("2026") ? { pin: revision } : "legacy" } },
);
await client.connect(new StreamableHTTPClientTransport(new URL(url), { authProvider }));
const { tools } = await client.listTools();
const who = await client.callTool({ name: "whoami", arguments: {} });
await client.close();
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), caller: JSON.parse(who.content[0].text)[0] }));
