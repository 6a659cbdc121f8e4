/** Whether a text fits a pattern in which "*" stands for any characters and "?" for one. It takes no exponential time. */
export function fitsGlob(pattern: string, text: string): boolean {
  // The lengths of those beginnings of the text that fit the pattern so far, in ascending order.
  let ends = [0];
  for (const symbol of pattern) {
    const [shortest] = ends;
    if (shortest === undefined) return false;
    ends =
      symbol === "*"
        ? Array.from({ length: text.length + 1 - shortest }, (_, more) => shortest + more)
        : ends.filter((end) => end < text.length && (symbol === "?" || symbol === text[end])).map((end) => end + 1);
  }
  return ends.includes(text.length);
}
