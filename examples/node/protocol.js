// Loads the two services from the .proto files alone.
const fs = require("fs");
const os = require("os");
const path = require("path");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

// The files import each other as bellmesh/proto/NAME.proto.
const root = fs.mkdtempSync(path.join(os.tmpdir(), "bellmesh-proto-"));
fs.cpSync(path.join(__dirname, "../../proto"), path.join(root, "bellmesh/proto"), { recursive: true });
const definition = loader.loadSync("bellmesh/proto/agent.proto", { includeDirs: [root], longs: Number, defaults: true, oneofs: true });
fs.rmSync(root, { recursive: true });

module.exports = { grpc, bellmesh: grpc.loadPackageDefinition(definition).bellmesh.v1 };
