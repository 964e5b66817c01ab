// graphile-worker with a local queue and batched completion. It connects by the PG* variables.
const { run, Logger } = require("graphile-worker");

const every = Number(process.env.BENCH_EVERY);
const now = () => console.log((performance.timeOrigin + performance.now()) / 1000);
let count = 0;

run({
  taskList: { noop: async () => { if (++count % every === 0) now(); } },
  logger: new Logger(() => () => {}),
  preset: {
    worker: { concurrentJobs: 24, maxPoolSize: 25, localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 },
  },
}).then(now);
