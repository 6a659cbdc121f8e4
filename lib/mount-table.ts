/** The mount points in the text of /proc/self/mounts, oldest first. */
export function parseMountPoints(table: string): string[] {
  const unescapeOctal = (_: string, octal: string): string => String.fromCharCode(Number.parseInt(octal, 8));
  return table.split("\n").flatMap((line) => line.split(" ")[1]?.replace(/\\([0-7]{3})/g, unescapeOctal) ?? []);
}
