// Runs one Portkey server process per CPU, all on one loopback port. By default Portkey
// has one process, and listens on every address.
const cluster = require("node:cluster");
const net = require("node:net");
const os = require("node:os");

if (cluster.isPrimary) {
  for (let i = 0; i < os.availableParallelism(); i++) cluster.fork();
} else {
  /** @type {(port: number, host: string, onListening: () => void) => net.Server} */
  const listen = net.Server.prototype.listen;
  /** @type {(this: net.Server, ...args: any[]) => net.Server} */
  net.Server.prototype.listen = function (...args) {
    const [port, , onListening] = args;
    return listen.call(this, port, "127.0.0.1", onListening);
  };
  import(process.argv[2]);
}
