const { execFileSync } = require("node:child_process");
const { createHash } = require("node:crypto");
const { rootCertificates } = require("node:tls");

console.log(require("greeting")("cell"));
const tokyo = { timeZone: "Asia/Tokyo", timeStyle: "short" };
console.log("Tokyo:", new Date(0).toLocaleTimeString("de", tokyo));
console.log("child:", execFileSync(process.execPath, ["-p", "6 * 7"], { encoding: "utf8" }));
console.log(createHash("sha256").update("grüße").digest("hex"), rootCertificates.length);
