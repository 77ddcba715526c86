// The least that an environment server must do: one lane, with Open, Reset and Step.
// A corridor of five cells. Action 1 goes right and 0 left; each step costs 1 until the last cell.
const { grpc, bellmesh } = require("./protocol");

const int32 = (value) => Buffer.from(Int32Array.of(value).buffer);
const float64 = (value) => Buffer.from(Float64Array.of(value).buffer);

const server = new grpc.Server();
server.addService(bellmesh.Environment.service, {
  Describe: (_, reply) =>
    reply(null, { name: "corridor", offline: true, observations: { discrete: { size: 5 } }, actions: { discrete: { size: 2 } } }),

  Session: (stream) => {
    let cell = 0;
    stream.on("data", (request) => {
      if (request.kind === "open") return stream.write({});
      if (request.kind === "reset") return stream.write({ observations: int32((cell = 0)) });
      cell = Math.max(0, cell + (request.step.actions.readInt32LE() === 1 ? 1 : -1));
      stream.write({ observations: int32(cell), rewards: float64(-1), terminated: Buffer.of(cell === 4 ? 1 : 0) });
    });
    stream.on("end", () => stream.end());
  },
});
server.bindAsync("127.0.0.1:0", grpc.ServerCredentials.createInsecure(), (error, port) => {
  if (error) throw error;
  console.log(`listening on 127.0.0.1:${port}`);
});
