#!/usr/bin/node
// The baseline PID 1: it starts etcd and nothing else. In a sandbox its parameters give an address and etcd's flags.
const fs = require("node:fs");
const { execFileSync, spawn } = require("node:child_process");

if (process.pid !== 1) throw new Error("This program runs only as PID 1 of a local machine.");
process.env.PATH = "/usr/sbin:/usr/bin:/sbin:/bin";
const ip = (...args) => execFileSync("ip", args);

const { address, flags = ["--data-dir=/run/etcd"] } = process.env.container
  ? JSON.parse(fs.readFileSync("/esp/cairn/parameters.yaml", "utf8"))
  : {};
ip("link", "set", "lo", "up");
if (address) {
  ip("link", "set", "eth0", "up");
  ip("address", "add", `${address}/24`, "dev", "eth0");
} else {
  flags.push("--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379");
  flags.push("--listen-peer-urls=http://127.0.0.1:2380");
}

const { stderr } = spawn("etcd", flags);
stderr.on("data", function look(text) {
  if (!text.includes("serving client traffic")) return;
  stderr.off("data", look).resume();
  console.log("etcd is ready");
  setInterval(() => console.log(`resident ${process.memoryUsage.rss()} bytes`), 5000);
});
