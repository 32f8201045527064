// A middleware that asks ration, on gRPC's client. It fits Express too. From this folder:
//
//     npm install @grpc/grpc-js @grpc/proto-loader && node middleware.mjs
//
// PORT, RATION_ADDRESS, RATION_TOKEN and FAIL_OPEN=1 change what it does.
import { createServer } from "node:http";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @typedef {IncomingMessage & { ration?: { holder: string, cost: Record<string, number> } }} Request */

const DEADLINE_MS = 1000;
const OUTAGES = [grpc.status.UNAVAILABLE, grpc.status.DEADLINE_EXCEEDED];
const { PORT = 3000, RATION_ADDRESS = "127.0.0.1:8471", RATION_TOKEN = "none", FAIL_OPEN } = process.env;

const proto = fileURLToPath(new URL("../../../proto/ration/v1/ration.proto", import.meta.url));
const service = loadSync(proto, { enums: String, defaults: true })["ration.v1.RateLimiter"];
const RateLimiter = grpc.makeClientConstructor(/** @type {grpc.ServiceDefinition} */ (service), "RateLimiter");
const client = new RateLimiter(RATION_ADDRESS, grpc.credentials.createInsecure());
const metadata = new grpc.Metadata();
metadata.set("authorization", `Bearer ${RATION_TOKEN}`);

/** @type {(method: string, message: object) => Promise<{ error: grpc.ServiceError | null, reply: any }>} */
const ask = (method, message) =>
  new Promise((resolve) => {
    /** @type {grpc.requestCallback<object>} */
    const done = (error, reply) => {
      if (error) console.warn("ration:", JSON.stringify(error.details));
      resolve({ error, reply });
    };
    client[method]?.(message, metadata, { deadline: Date.now() + DEADLINE_MS }, done);
  });

/**
 * The handler finds who calls in `request.ration.holder`, and puts the true cost into `request.ration.cost`.
 * @type {(request: Request, response: ServerResponse, next: () => void) => Promise<unknown>}
 */
export async function limit(request, response, next) {
  // The client may hang up while ration decides.
  const closed = new Promise((resolve) => response.once("close", resolve));
  const { error, reply: decision } = await ask("Consume", {
    apiKey: request.headers.authorization?.replace(/^Bearer /, ""),
    ip: request.socket.remoteAddress,
    method: request.method,
    path: request.url,
  });
  const cost = {};
  request.ration = { holder: decision?.holder ?? "", cost };
  if (error) {
    // Only an outage may fail open. A client could cause any other error on purpose.
    if (FAIL_OPEN === "1" && OUTAGES.includes(error.code)) return next();
    return response.writeHead(error.code === grpc.status.INVALID_ARGUMENT ? 400 : 503).end();
  }
  for (const { name, value } of decision.headers) response.setHeader(name, value);
  if (decision.outcome !== "ALLOWED") return response.writeHead(decision.status).end(decision.body);
  if (decision.receipt) closed.then(() => ask("Settle", { receipt: decision.receipt, cost }));
  return next();
}

/** @type {(request: Request, response: ServerResponse) => void} */
function hello({ ration }, response) {
  if (ration) ration.cost.tokens = 12;
  response.writeHead(200, { "Content-Type": "text/plain" }).end(`Hello, ${ration?.holder}.\n`);
}

createServer((request, response) => limit(request, response, () => hello(request, response))).listen(
  Number(PORT),
  "127.0.0.1",
);
