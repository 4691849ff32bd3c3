// An interceptor in Node. Bind it with `{id: sql-guard, at: [pre_tool_call]}`.
import { randomUUID } from "node:crypto";
import { connect } from "@nats-io/transport-node";

const id = "sql-guard";
const namespace = process.env.VERDICTBUS_NAMESPACE ?? "verdictbus";
const servers = process.env.NATS_URL ?? "nats://127.0.0.1:4222";

function intercept(context) {
  const dropsTable = /\bdrop\s+table\b/i.test(context.target?.query ?? "");
  return dropsTable ? { decision: "deny", reason: "destructive_sql" } : { decision: "allow" };
}

function answer(message) {
  try {
    return intercept(message.json());
  } catch (error) {
    // The gateway makes this a deny. The error's message stays here: it may quote the payload.
    return { error: { code: "failed", type: error.name } };
  }
}

const bus = await connect({ servers, maxReconnectAttempts: -1 });
const replyWith = (body) => (error, message) =>
  error ?? message.respond(JSON.stringify(body(message)));
bus.subscribe(`${namespace}.intercept.${id}.*`, { queue: id, callback: replyWith(answer) });

// Optional: this is how `verdictbus status` counts replicas.
const presence = { role: "interceptor", id, replica: randomUUID() };
bus.subscribe(`${namespace}.status`, { callback: replyWith(() => presence) });

await bus.flush();
process.once("SIGTERM", () => bus.drain());
console.log(`ready: interceptor ${id}`);
