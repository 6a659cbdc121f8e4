import { readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { ownSigningKey } from "../../cli/contexts/signing-key.ts";
import { buildImage } from "../../image/build.ts";
import { writeBundle } from "../../image/bundle.ts";
import { projectPath } from "../../image/project.ts";
import { cairnctl, outputOf } from "../harness/cluster.ts";
import { scratch } from "../harness/machines.ts";
import type { Row } from "./figures.ts";

const mebibytes = async (path: string): Promise<number[]> => [(await stat(path)).size / 2 ** 20];

/** The two versions differ by a line at the top of init, which moves all the rest of it. */
export async function delta(): Promise<Row[]> {
  const [job, init, base] = [{ onProgress() {} }, join(scratch, "init"), join(scratch, "1.bundle")];
  await writeFile(init, (await readFile(projectPath("dist/init"), "utf8")).replace("\n", "\nvoid 0;\n"));
  await writeBundle(await buildImage({ ...job, version: "1", init }), await ownSigningKey(), base, job);
  const flags = ["--version", "2", "--delta-from", base, "--out", scratch, "-o", "json"];
  const built = JSON.parse(await outputOf(cairnctl("image", "build", ...flags)));
  const [samples, baseline] = [
    await mebibytes(built.delta),
    { name: "the bundle", samples: await mebibytes(built.bundle) },
  ];
  return [{ measure: "a delta that changes only init", unit: "MiB", samples, baseline, target: 0.05 }];
}
