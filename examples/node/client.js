// A system that asks for actions, and uses its own rule whenever the answer misses the deadline.
//   bellmesh serve-agent --agent q-learning --state cell=0:4 --actions left,right --out runs/live
//   node client.js HOST:PORT EPISODES DEADLINE_MS
const { randomUUID } = require("crypto");
const { grpc, bellmesh } = require("./protocol");

const [address, episodes, deadlineMs] = process.argv.slice(2);
const agent = new bellmesh.Agent(address, grpc.credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
const ownRule = () => 1;

const decide = (step, ms) =>
  new Promise((resolve) =>
    agent.Decide({ steps: [step] }, { deadline: Date.now() + ms }, (error, reply) => resolve(error ? null : reply.decisions[0])),
  );

async function main() {
  let steps = 0;
  let fallbacks = 0;
  for (let i = 0; i < Number(episodes); i++) {
    let step = { episode: randomUUID(), number: 0, observation: [0] };
    for (let cell = 0; cell < 4; steps++) {
      const decision = await decide(step, Number(deadlineMs));
      const action = decision ? decision.action : ownRule();
      cell = Math.max(0, cell + (action === 1 ? 1 : -1));
      if (!decision) fallbacks++;
      // Off the critical path, send a missed step again: it counts once, whether or not it had arrived.
      const known = decision || (await decide(step, 1000));
      const next = { observation: [cell], terminated: cell === 4 };
      step = known
        ? { ...next, episode: step.episode, number: step.number + 1, reward: -1, taken: action }
        : { ...next, episode: randomUUID(), number: 0 };
    }
    await decide(step, 1000);
  }
  console.log(JSON.stringify({ steps, fallbacks }));
  agent.close();
}
main();
