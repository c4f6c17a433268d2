// The stand-in's tools over legacy SSE and over stdio. Each gives its lines of goppi.toml.
import http from 'node:http';
import net from 'node:net';
import readline from 'node:readline';
import { json } from 'node:stream/consumers';
import { answerMcp, listen } from './standin.mjs';

/**
 * @import { Tools } from './standin.mjs'
 * @import { Json } from './wire.mjs'
 * @typedef {(tools: Tools) => Promise<{ settings: string, stop(): void }>} Transport
 */

/** @type {Transport} */
export async function sse(tools) {
  /** @type {http.ServerResponse | undefined} */
  let stream;
  const server = http.createServer({ keepAliveTimeout: 120_000 }, async (req, res) => {
    if (req.method === 'GET') {
      stream = res.writeHead(200, { 'content-type': 'text/event-stream' });
      return stream.write('event: endpoint\ndata: /messages\n\n');
    }
    if (req.url !== '/messages') return res.writeHead(405).end();
    const message = /** @type {Json} */ (await json(req));
    res.writeHead(202).end();
    if (message.id === undefined) return;
    stream?.write(`event: message\ndata: ${JSON.stringify(await answerMcp(tools, message))}\n\n`);
  });
  return {
    settings: `url = "http://127.0.0.1:${await listen(server)}/sse"`,
    stop() { server.closeAllConnections(); server.close(); },
  };
}

/**
 * A child's CPU time counts as its parent's, so the child only copies bytes, and the tools run here.
 * @type {Transport}
 */
export async function stdio(tools) {
  const server = net.createServer({ noDelay: true }, (socket) => {
    readline.createInterface(socket).on('error', () => socket.destroy()).on('line', async (line) => {
      const message = JSON.parse(line);
      if (message.id !== undefined) socket.write(`${JSON.stringify(await answerMcp(tools, message))}\n`);
    });
  });
  const relay = `exec 3<>/dev/tcp/127.0.0.1/${await listen(server)}; cat <&3 & cat >&3; kill $!`;
  return { settings: `command = "bash"\nargs = ["-c", "${relay}"]`, stop: () => void server.close() };
}
