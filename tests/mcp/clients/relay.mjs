// Lets a test drive the official TypeScript client. See ../client.rs for what the two say.

import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const setup = JSON.parse(process.argv[2]);
const tell = (message) => console.log(JSON.stringify(message));
const aborts = new Map();
const answers = [];

const client = new Client(
  { name: "relay", version: "0" },
  {
    capabilities: setup.elicits ? { elicitation: { form: {} } } : {},
    versionNegotiation: { mode: setup.modern ? "auto" : "legacy" },
  },
);
if (setup.elicits) {
  client.setRequestHandler("elicitation/create", ({ params }, context) => {
    const number = answers.length;
    context.mcpReq.signal.addEventListener("abort", () => tell({ withdrawn: number }));
    tell({ question: number, text: params.message });
    return new Promise((resolve) => answers.push(resolve));
  });
}
await client.connect(new StdioClientTransport(setup.server));
tell({ version: client.getNegotiatedProtocolVersion() });

for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  if ("cancel" in order) {
    aborts.get(order.cancel).abort();
  } else if ("answer" in order) {
    answers[order.answer](order.result);
  } else {
    const { id, tool } = order;
    aborts.set(id, new AbortController());
    const options = { signal: aborts.get(id).signal };
    const request = tool
      ? client.callTool({ name: tool, arguments: order.arguments }, options)
      : client.listTools();
    request.then(
      (result) => tell({ id, result }),
      (error) => tell({ id, error: String(error) }),
    );
  }
}
await client.close();
