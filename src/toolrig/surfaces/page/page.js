"use strict";
// Whatever the server says reaches the page through `el` or `textContent`, and so only as text.

const base = location.pathname.replace(/\/docs\/?$/, "");
const byId = (id) => document.getElementById(id);
const BOUNDS = ["format", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum",
  "minLength", "maxLength", "minItems", "maxItems", "pattern", "contentEncoding", "default"];
const SAMPLES = { string: "", integer: 0, number: 0, boolean: false, null: null };
let spec = {};
let token = "";

function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

function send(path, options = {}) {
  // A header is bytes, and the server reads them as UTF-8.
  const bytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));
  const given = { ...options.headers, Authorization: token && `Bearer ${token}` };
  const headers = Object.entries(given).filter(([, v]) => v).map(([name, v]) => [name, bytes(v)]);
  return fetch(base + path, { ...options, headers, credentials: "omit" });
}

// Schemas

function resolve(node) {
  if (!node?.$ref) return node ?? {};
  const [, , section, name] = node.$ref.split("/");
  const { $ref, ...own } = node;
  return { ...spec.components[section]?.[name], ...own };
}

const optionsOf = (schema) => schema.anyOf ?? schema.oneOf;
const bodyOf = (holder) => resolve(holder).content["application/json"].schema;

function typeName(node) {
  const schema = resolve(node);
  if ("const" in schema) return JSON.stringify(schema.const);
  if (schema.enum) return schema.enum.map((each) => JSON.stringify(each)).join(" | ");
  if (node?.$ref) return node.$ref.split("/").pop();
  if (optionsOf(schema)) return optionsOf(schema).map(typeName).join(" | ");
  if (schema.prefixItems) return `[${schema.prefixItems.map(typeName).join(", ")}]`;
  return schema.type === "array" ? `list of ${typeName(schema.items)}` : String(schema.type ?? "any");
}

/** The fields of the objects in a schema, nested. `seen` ends a recursive one. */
function fields(node, seen = []) {
  if (!node || seen.includes(node.$ref)) return [];
  const schema = resolve(node);
  const within = node.$ref ? [...seen, node.$ref] : seen;
  if (!schema.properties) {
    const inner = optionsOf(schema) ?? schema.prefixItems ?? [schema.items ?? schema.additionalProperties];
    return inner.flatMap((each) => fields(each, within));
  }
  const rows = Object.entries(schema.properties).map(([name, field]) => {
    const own = resolve(field);
    const notes = BOUNDS.filter((b) => b in own).map((b) => `${b} ${JSON.stringify(own[b])}`);
    if (!schema.required?.includes(name)) notes.unshift("optional");
    return el("li", {},
      el("code", {}, el("b", {}, name)), " ",
      el("span", { className: "faint" }, [typeName(field), ...notes].join(", ")),
      field.description && el("div", { className: "prose" }, field.description),
      ...(seen.length < 4 ? fields(field, within) : []));
  });
  return [el("ul", { className: "fields" }, ...rows)];
}

/** A first input to edit: the required fields. */
function sample(node, depth = 0) {
  const schema = resolve(node);
  for (const given of ["const", "default"]) if (given in schema) return schema[given];
  if (schema.examples ?? schema.enum) return (schema.examples ?? schema.enum)[0];
  if (depth > 8) return null;
  const inner = (each) => sample(each, depth + 1);
  if (optionsOf(schema)) return inner(optionsOf(schema)[0]);
  if (schema.type === "array") return (schema.prefixItems ?? []).map(inner);
  if (schema.type === "object") {
    return Object.fromEntries((schema.required ?? []).map((n) => [n, inner(schema.properties[n])]));
  }
  if ("exclusiveMinimum" in schema) return schema.exclusiveMinimum + 1;
  return schema.minimum ?? SAMPLES[schema.type] ?? null;
}

// One action

function reference(operation) {
  const input = bodyOf(operation.requestBody);
  const { 200: success, ...refusals } = operation.responses;
  const errors = Object.entries(refusals).map(([status, response]) => {
    const schema = bodyOf(response);
    const names = (optionsOf(schema) ?? [schema]).map((each) => resolve(each).properties.error.const);
    return el("li", {}, el("code", {}, `${status} ${names.join(", ")}`));
  });
  const scopes = (operation.security ?? []).flatMap((each) => Object.values(each).flat());
  return el("section", {},
    operation.description !== operation.summary && el("p", { className: "prose" }, operation.description),
    ...(scopes.length ? [el("h3", {}, "Scopes"), el("code", {}, scopes.join(" "))] : []),
    el("h3", {}, "Input"), ...(Object.keys(input.properties).length ? fields(input) : ["None"]),
    el("h3", {}, "Result"), el("div", { className: "faint" }, bodyOf(success).title ?? typeName(bodyOf(success))),
    ...fields(bodyOf(success)),
    el("details", { className: "errors" }, el("summary", {}, "Errors"), el("ul", { className: "fields" }, ...errors)));
}

/** JSON laid out, with each number as it was sent: parsing would round a large one. */
function pretty(text) {
  const exact = (_, value, from) => (typeof value === "number" && from ? JSON.rawJSON(from.source) : value);
  return JSON.stringify(JSON.parse(text, exact), null, 2);
}

function pictures(result) {
  const isImage = (block) => block?.type === "image" && /^image\/[\w.+-]+$/.test(block.mime_type);
  return [result].flat().filter(isImage).map((block) =>
    el("img", { alt: "An image in the result", src: `data:${block.mime_type};base64,${block.data}` }));
}

function trial(path, operation) {
  const first = JSON.stringify(sample(bodyOf(operation.requestBody)), null, 2);
  const rows = Math.min(first.split("\n").length + 1, 16);
  const input = el("textarea", { value: first, rows, spellcheck: false, ariaLabel: "Input as JSON" });
  const key = el("input", { className: "key" });
  const newKey = () => (key.value = crypto.getRandomValues(new BigUint64Array(2)).join("-"));
  const keyed = operation.parameters.some((each) => each.name === "Idempotency-Key");
  const answer = el("div", { className: "answer", role: "status" });
  if (keyed) input.oninput = newKey, newKey();

  async function call(body, headers) {
    answer.replaceChildren("Waiting…");
    try {
      const response = await send(path, { method: "POST", body, headers });
      const text = await response.text();
      const value = JSON.parse(text);
      const replayed = response.headers.has("Idempotent-Replayed") ? ", a replay: nothing new was done" : "";
      const asks = value?.error === "approval_required" && !response.ok && value.state;
      const reply = (label, name) =>
        el("button", { className: label.toLowerCase(), onclick: () => call(body, { ...headers, [name]: value.state }) }, label);
      answer.replaceChildren(
        asks ? el("p", { className: "write" }, value.message)
          : el("p", { className: response.ok ? "good" : "bad" }, `${response.status} ${response.statusText}${replayed}`),
        ...pictures(value),
        el("pre", {}, asks ? value.summary : pretty(text)),
        asks ? el("div", { className: "controls" }, reply("Approve", "Toolrig-Approve"), reply("Decline", "Toolrig-Decline")) : "");
    } catch (error) {
      const advice = keyed ? " The write may have happened: send it again under the same key." : "";
      answer.replaceChildren(el("p", { className: "bad" }, `No readable answer: ${error.message}.${advice}`));
    }
  }

  const start = () => call(input.value, { "Content-Type": "application/json", "Idempotency-Key": key.value });
  return el("section", {},
    el("h3", {}, "Try it"), el("code", {}, `POST ${base}${path}`), input,
    el("div", { className: "controls" },
      el("button", { className: "send", onclick: start }, "Send"),
      keyed && el("label", { className: "faint" }, "Key", key),
      keyed && el("button", { onclick: newKey }, "New key")),
    answer);
}

function action(path, operation) {
  const kind = operation["x-read-only"] ? "read" : "write";
  const details = el("details", { className: "action", id: `action-${operation.operationId}` },
    el("summary", {},
      el("span", { className: `kind ${kind}` }, kind),
      el("code", {}, operation.operationId), " ",
      el("span", { className: "faint" }, operation.summary)));
  const fill = () => details.append(el("div", { className: "body" }, reference(operation), trial(path, operation)));
  details.addEventListener("toggle", fill, { once: true });
  return details;
}

// The page

function notice(text, className = "") {
  Object.assign(byId("notice"), { textContent: text, className });
}

function filter() {
  const wanted = byId("filter").value.toLowerCase();
  for (const each of byId("actions").children) {
    each.hidden = !each.firstChild.textContent.toLowerCase().includes(wanted);
  }
}

async function load() {
  const asking = token;
  byId("actions").replaceChildren();
  byId("download").hidden = byId("filter").hidden = true;
  notice("Loading…");
  try {
    const response = await send("/openapi.json");
    const text = await response.text();
    if (asking !== token) return;
    const value = JSON.parse(text);
    if (!response.ok) return notice(value.message, "bad");
    spec = value;
    document.title = byId("title").textContent = spec.info.title;
    byId("version").textContent = spec.info.version;
    byId("about").textContent = spec.info.description ?? "";
    byId("sign-in").hidden = !spec.components.securitySchemes;
    byId("download").href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    byId("download").hidden = byId("filter").hidden = false;
    const actions = Object.entries(spec.paths).map(([path, item]) => action(path, item.post));
    byId("actions").replaceChildren(...actions);
    const count = `${actions.length} action${actions.length === 1 ? "" : "s"}`;
    const guarded = spec.components.securitySchemes;
    notice(!guarded ? count : token ? `${count} for this caller` : `${count} without a credential`);
    filter();
  } catch (error) {
    notice(`The OpenAPI document could not be read: ${error.message}`, "bad");
  }
}

byId("filter").oninput = filter;
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token = byId("token").value.trim(); // kept in memory only
  load();
};
load();
