// Node's own clients ignore the proxy variables, so this leads every TCP connection to the proxy,
// which reads from each request what host it is for.
const net = require("node:net");

const proxy = { host: "127.0.0.1", family: 4, port: Number(process.env.TOOLRIG_PROXY_PORT) };
const direct = (process.env.NO_PROXY ?? "").split(",");
const connect = net.Socket.prototype.connect;

net.Socket.prototype.connect = function (...given) {
  const [options, callback] = Array.isArray(given[0]) ? given[0] : net._normalizeArgs(given);
  const address = `${options.host || "localhost"}:${options.port}`;
  if (options.path || direct.includes(address)) return connect.apply(this, given);
  return connect.call(this, { ...options, ...proxy }, callback ?? undefined);
};
