// Stands in for @grpc/proto-loader in etcd3; see esbuild.config.mjs. That loader also encodes a descriptor of every
// message, which no client reads and which would cost each boot more than the rest of this plugin's code.
import protobuf from "protobufjs";

function methodOf(path: string, method: protobuf.Method, options: protobuf.IConversionOptions): object {
  const typeOf = (name: string): protobuf.Type => (method.parent as protobuf.Service).lookupType(name);
  const [request, response] = [typeOf(method.requestType), typeOf(method.responseType)];
  return {
    path,
    originalName: method.name.replace(/^./, (first) => first.toLowerCase()),
    requestStream: Boolean(method.requestStream),
    responseStream: Boolean(method.responseStream),
    requestSerialize: (message: object) => request.encode(request.fromObject(message)).finish(),
    responseDeserialize: (bytes: Buffer) => response.toObject(response.decode(bytes), options),
  };
}

/** What gRPC needs to make clients of a package's services. */
export function servicesOf(schema: protobuf.INamespace, name: string, options: protobuf.IConversionOptions): object {
  const { nestedArray } = protobuf.Root.fromJSON(schema).lookup(name) as protobuf.Namespace;
  const services = nestedArray.filter((nested) => nested instanceof protobuf.Service);
  return Object.fromEntries(
    services.map((service) => {
      const fullName = `${name}.${service.name}`;
      const methods = service.methodsArray.map((method) => [
        method.name,
        methodOf(`/${fullName}/${method.name}`, method, options),
      ]);
      return [fullName, Object.fromEntries(methods)];
    }),
  );
}
