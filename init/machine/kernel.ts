import { readSync } from "node:fs";
import { setImmediate as nextTurn } from "node:timers/promises";
import { getSystemErrorMap } from "node:util";
import type * as Koffi from "koffi";
import { hasCode } from "../../lib/text/errors.ts";
import { abortable } from "../runtime/clock.ts";

/** A native module cannot be bundled, so the image carries it beside init. */
const KOFFI_PATH = "/usr/lib/cairn/koffi.node";

const MOUNT_FLAGS = {
  ro: 1,
  nosuid: 2,
  nodev: 4,
  noexec: 8,
  remount: 32,
  dirsync: 128,
  noatime: 1024,
  bind: 4096,
  private: 1 << 18,
  rshared: 16384 | (1 << 20),
} as const;

const REBOOT_COMMANDS = {
  reboot: 0x01234567,
  poweroff: 0x4321fedc,
  kexec: 0x45584543,
  "signal-on-ctrl-alt-del": 0,
} as const;

const [P_ALL, WNOHANG, WEXITED, WNOWAIT, ECHILD] = [0, 1, 4, 0x01000000, 10];
const SIGINFO = { bytes: 128, pidOffset: 16 };
const [AF_NETLINK, SOCK_DGRAM, NETLINK_KOBJECT_UEVENT, KERNEL_GROUP] = [16, 2, 15, 1];
const [SOL_SOCKET, SO_RCVBUFFORCE] = [1, 33];
const [F_GETFL, F_SETFL, O_NONBLOCK, O_CLOEXEC] = [3, 4, 0o4000, 0o2000000];
const SCHED_RESET_ON_FORK = 0x40000000;
const WDIOC_SETTIMEOUT = 0xc0045706;
const [CLOCK_REALTIME, TIME_ERROR, TIMEX_BYTES] = [0, 5, 208];
const RLIMIT_NOFILE = 7;
const SYS_KEXEC_FILE_LOAD = 320;
const RECORDS_PER_TURN = 64;

export interface Mount {
  readonly source: string;
  readonly target: string;
  readonly type?: string;
  readonly flags?: readonly (keyof typeof MOUNT_FLAGS)[];
  readonly options?: string;
}

export interface RecordReader {
  /** The buffer is reused after the call. */
  onRecord(record: Buffer): void;
  /** The kernel dropped records because they were not read in time. */
  onOverrun?(): void;
}

type Native = ReturnType<Koffi.LibraryHandle["func"]>;

/** The system calls that Node lacks. Those that can wait for a device run on the thread pool. */
export class Kernel {
  readonly #koffi: typeof Koffi;
  readonly #libc: Koffi.LibraryHandle;
  readonly #functions = new Map<string, Native>();

  constructor() {
    const module = { exports: {} };
    process.dlopen(module, KOFFI_PATH);
    this.#koffi = module.exports as typeof Koffi;
    this.#libc = this.#koffi.load("libc.so.6");
  }

  async mount({ source, target, type, flags = [], options }: Mount): Promise<void> {
    const bits = flags.reduce((all, flag) => all | MOUNT_FLAGS[flag], 0);
    const mount = "int mount(const char *, const char *, const char *, unsigned long, const char *)";
    await this.#inPool(`mount ${source} on ${target}`, mount, source, target, type ?? null, bits, options ?? null);
  }

  async unmount(target: string): Promise<void> {
    await this.#inPool(`unmount ${target}`, "int umount(const char *)", target);
  }

  async sync(): Promise<void> {
    await this.#inPool("sync", "void sync()");
  }

  async trimMalloc(): Promise<void> {
    await this.#inPool("give memory back", "int malloc_trim(size_t)", 0);
  }

  /** Waits until a terminal has sent all that was written to it. */
  async drain(fd: number): Promise<void> {
    await this.#inPool("drain the console", "int tcdrain(int)", fd);
  }

  /** Loads the kernel that `reboot("kexec")` starts. The C library has no function for this. */
  async loadKernel(kernelFd: number, initramfsFd: number, commandLine: string): Promise<void> {
    const load = "long syscall(long, long, long, unsigned long, const char *, unsigned long)";
    const length = Buffer.byteLength(commandLine) + 1;
    await this.#inPool("load the kernel", load, SYS_KEXEC_FILE_LOAD, kernelFd, initramfsFd, length, commandLine, 0);
  }

  /** Runs on this thread, because at the end of a shutdown every thread of the pool may be stuck on a dead disk. */
  reboot(command: keyof typeof REBOOT_COMMANDS): void {
    this.#call(command, "int reboot(int)", REBOOT_COMMANDS[command]);
  }

  /** Gives this thread a lower nice value, which the processes that it starts do not inherit. */
  favourThisThread(nice: number): void {
    const schedule = "int sched_setscheduler(int, int, void *)";
    this.#call("set the scheduling policy", schedule, 0, SCHED_RESET_ON_FORK, Int32Array.of(0));
    this.#call("set the priority", "int setpriority(int, unsigned int, int)", 0, 0, nice);
  }

  /** Sets the limit for this process and all that it starts. */
  limitOpenFiles(count: number): void {
    const limits = new BigUint64Array(2).fill(BigInt(count));
    this.#call("set the limit on open files", "int setrlimit(int, void *)", RLIMIT_NOFILE, limits);
  }

  setHostname(name: string): void {
    this.#call("set the hostname", "int sethostname(const char *, size_t)", name, Buffer.byteLength(name));
  }

  setTime(ms: number): void {
    const time = BigInt64Array.of(BigInt(Math.floor(ms / 1000)), BigInt(Math.floor(ms % 1000) * 1e6));
    this.#call("set the clock", "int clock_settime(int, void *)", CLOCK_REALTIME, time);
  }

  /** chronyd marks the clock as synchronised. The kernel clears the mark when the clock is set or long left alone. */
  isTimeSynchronised(): boolean {
    return this.#call("read the clock's state", "int adjtimex(void *)", Buffer.alloc(TIMEX_BYTES)) !== TIME_ERROR;
  }

  duplicate(from: number, to: number): void {
    this.#call("redirect a descriptor", "int dup2(int, int)", from, to);
  }

  setNonBlocking(fd: number): void {
    const fcntl = "int fcntl(int, int, int)";
    this.#call(
      "set a descriptor's flags",
      fcntl,
      fd,
      F_SETFL,
      this.#call("read flags", fcntl, fd, F_GETFL, 0) | O_NONBLOCK,
    );
  }

  /** Returns the timeout that the device settled on. */
  setWatchdogTimeout(fd: number, seconds: number): number {
    const value = Int32Array.of(seconds);
    this.#call("set the watchdog's timeout", "int ioctl(int, unsigned long, void *)", fd, WDIOC_SETTIMEOUT, value);
    return value[0] ?? seconds;
  }

  /** Returns the ID of a child that has exited, without collecting it. */
  peekExited(): number | "none-exited" | "no-children" {
    const info = Buffer.alloc(SIGINFO.bytes);
    if (this.#function("int waitid(int, int, void *, int)")(P_ALL, 0, info, WEXITED | WNOHANG | WNOWAIT) < 0) {
      return this.#koffi.errno() === ECHILD ? "no-children" : "none-exited";
    }
    return info.readInt32LE(SIGINFO.pidOffset) || "none-exited";
  }

  collect(pid: number): void {
    this.#call(`collect process ${pid}`, "int waitpid(int, void *, int)", pid, null, WNOHANG);
  }

  /** A non-blocking socket on which the kernel announces devices. */
  openUevents(): number {
    const what = "listen for devices";
    const type = SOCK_DGRAM | O_NONBLOCK | O_CLOEXEC;
    const fd = this.#call(what, "int socket(int, int, int)", AF_NETLINK, type, NETLINK_KOBJECT_UEVENT);
    this.#call(
      what,
      "int setsockopt(int, int, int, void *, int)",
      fd,
      SOL_SOCKET,
      SO_RCVBUFFORCE,
      Int32Array.of(4 << 20),
      4,
    );
    this.#call(what, "int bind(int, void *, int)", fd, Uint32Array.of(AF_NETLINK, 0, KERNEL_GROUP), 12);
    return fd;
  }

  /** Reads a non-blocking descriptor until the signal aborts. It waits in the event loop, so it ties up no thread. */
  async readRecords(signal: AbortSignal, fd: number, reader: RecordReader): Promise<never> {
    const buffer = Buffer.alloc(8192);
    let wake = (): void => {};
    const onReadable = (): void => {
      poll.stop();
      // koffi calls back outside Node's callback scope, where a resolved promise would wait for an unrelated event.
      setImmediate(wake);
    };
    const poll = this.#koffi.node.poll(fd, { readable: true }, onReadable);
    try {
      for (;;) {
        await abortable(signal, new Promise<void>((resolve) => (wake = resolve)));
        while (readSome(fd, buffer, reader)) await abortable(signal, nextTurn());
        poll.start({ readable: true }, onReadable);
      }
    } finally {
      poll.close();
    }
  }

  #function(prototype: string): Native {
    const native = this.#functions.get(prototype) ?? this.#libc.func(prototype);
    this.#functions.set(prototype, native);
    return native;
  }

  #call(what: string, prototype: string, ...args: unknown[]): number {
    const result: number = this.#function(prototype)(...args);
    if (result < 0) throw this.#failure(what);
    return result;
  }

  #inPool(what: string, prototype: string, ...args: unknown[]): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#function(prototype).async(...args, (error: unknown, result: number) => {
        if (error || result < 0) reject(error ?? this.#failure(what));
        else resolve();
      });
    });
  }

  #failure(what: string): Error {
    const errno = this.#koffi.errno();
    const [code, text] = getSystemErrorMap().get(-errno) ?? [`E${errno}`, `error ${errno}`];
    return Object.assign(new Error(`cannot ${what}: ${text}`), { code });
  }
}

/** Reads as many records as one turn of the event loop allows. Returns whether there may be more. */
function readSome(fd: number, buffer: Buffer, reader: RecordReader): boolean {
  for (let count = 0; count < RECORDS_PER_TURN; count++) {
    try {
      reader.onRecord(buffer.subarray(0, readSync(fd, buffer)));
    } catch (error) {
      if (hasCode(error, "EAGAIN")) return false;
      if (!hasCode(error, "EPIPE", "ENOBUFS")) throw error;
      reader.onOverrun?.();
    }
  }
  return true;
}
