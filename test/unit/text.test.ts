import fc from "fast-check";
import t from "tap";
import { excerpt, printable } from "../../lib/text.ts";

t.test("characters that drive a terminal or fake a line are spelt out, and other text is left alone", async (t) => {
  for (const [text, shown] of [
    ["zoë 日本語 👩‍💻 C:\\dir", "zoë 日本語 👩‍💻 C:\\dir"],
    ["a\tb\r\nc", "a b\\u000d\\nc"],
    ["\u001b[2J\u009b\u007f\0", "\\u001b[2J\\u009b\\u007f\\u0000"],
    ["a\u202eb\u2066c\u2028", "a\\u202eb\\u2066c\\u2028"],
  ]) {
    t.equal(printable(text), shown);
  }
});

t.test("making text printable twice changes nothing more", async (t) => {
  const stable = (text) => printable(printable(text)) === printable(text) && !/\p{Cc}/u.test(printable(text));
  t.doesNotThrow(() => fc.assert(fc.property(fc.string({ unit: "binary-ascii" }), stable), { seed: 1 }));
});

t.test("an excerpt keeps to its limit and never splits a character", async (t) => {
  t.equal(excerpt("abcdef", 6), "abcdef");
  t.equal(excerpt("abcdefg", 6), "abc...");
  t.equal(excerpt("x".repeat(1e6)).length, 80);
  t.equal(excerpt("😀😀😀😀", 6), "😀...");
  t.equal(excerpt("😀😀😀😀", 7), "😀😀...");
});
