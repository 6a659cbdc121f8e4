// A device plugin with one device, which it hands out by its CDI name.
import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { Client, credentials, Server, ServerCredentials } from "@grpc/grpc-js";
import protobuf from "protobufjs";
import { type Owner, scratch } from "./machines.ts";

/** A message of text and message fields, by their numbers in the kubelet's v1beta1 API. */
function message(fields: Record<number, string | Uint8Array>): Buffer {
  const writer = protobuf.Writer.create();
  for (const [number, value] of Object.entries(fields)) writer.uint32(Number(number) * 8 + 2).bytes(Buffer.from(value));
  return Buffer.from(writer.finish());
}

const same = (bytes) => bytes;

/** `directory` is the host's path of the kubelet's device-plugins. */
export async function startDevicePlugin(t: Owner, directory: string, resource: string, device: string): Promise<void> {
  // A socket's path has a short limit.
  const near = join(scratch, "devices");
  await symlink(directory, near);
  const server = new Server();
  t.teardown(() => server.forceShutdown());
  const answer = (name, handler, type = "unary") =>
    server.register(`/v1beta1.DevicePlugin/${name}`, handler, same, same, type);
  answer("GetDevicePluginOptions", (_, done) => done(null, message({})));
  answer("ListAndWatch", (call) => call.write(message({ 1: message({ 1: "only", 2: "Healthy" }) })), "serverStream");
  answer("Allocate", (_, done) => done(null, message({ 1: message({ 5: message({ 1: `${resource}=${device}` }) }) })));
  await promisify(server.bindAsync.bind(server))(`unix:${near}/test.sock`, ServerCredentials.createInsecure());
  const kubelet = new Client(`unix:${near}/kubelet.sock`, credentials.createInsecure());
  const request = message({ 1: "v1beta1", 2: "test.sock", 3: resource });
  await promisify(kubelet.makeUnaryRequest.bind(kubelet))("/v1beta1.Registration/Register", same, same, request);
  kubelet.close();
}
