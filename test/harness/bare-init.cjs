#!/usr/bin/node
// A PID 1 with nothing of Cairn in it, for testing the drivers: it takes a DHCP lease, and then evaluates what is
// posted to port 7835.
const fs = require("node:fs");
const { execFileSync, spawn } = require("node:child_process");

if (process.pid !== 1) throw new Error("This program runs only as PID 1 of a local machine.");
process.env.PATH = "/usr/sbin:/usr/bin:/sbin:/bin";
const run = (program, ...args) => execFileSync(program, args, { encoding: "utf8" });
const native = { exports: {} };
process.dlopen(native, "/usr/lib/cairn/koffi.node");
const reboot = native.exports.load("libc.so.6").func("int reboot(int)");
const scope = { fs, run, restart: () => reboot(0x01234567), powerOff: () => reboot(0x4321fedc) };

if (process.env.container) process.on("SIGPWR", scope.powerOff);
else {
  run("modprobe", "-a", "virtio_net", "qemu_fw_cfg", "button", "evdev", "vfat", "nls_ascii", "nls_cp437");
  const isButton = (name) => fs.readFileSync(`/sys/class/input/${name}/device/name`, "utf8") === "Power Button\n";
  const button = fs.readdirSync("/sys/class/input").find((name) => name.startsWith("event") && isButton(name));
  fs.createReadStream(`/dev/input/${button}`).on("data", scope.powerOff);
}
run("mount", "-t", "tmpfs", "tmpfs", "/var");
fs.mkdirSync("/var/lib/dhcpcd", { recursive: true });
run("ip", "link", "set", "lo", "up");
spawn("dhcpcd", ["-f", "/dev/null", "-c", "", "-4", "--nobackground", "--noarp", "--nodelay", "--noipv4ll", "eth0"], {
  stdio: "inherit",
});

require("node:http")
  .createServer(async (request, response) => {
    try {
      const evaluate = new Function(...Object.keys(scope), `return ${Buffer.concat(await request.toArray())}`);
      response.end(JSON.stringify({ value: await evaluate(...Object.values(scope)) }));
    } catch (error) {
      response.end(JSON.stringify({ error: error.message }));
    }
  })
  .listen(7835, () => console.log("bare init is up"));
