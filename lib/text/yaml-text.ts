import { Document, Scalar, type SchemaOptions, type ToStringOptions, visit } from "yaml";
import { escapeInQuotes } from "./text.ts";

/** YAML that cannot drive a terminal, and reads back as the same data. Only double quotes allow escapes. */
export function yamlText(data: unknown, options: SchemaOptions & ToStringOptions = {}): string {
  const document = new Document(data, options);
  visit(document, {
    Scalar(_, scalar) {
      const { value } = scalar;
      if (typeof value === "string" && escapeInQuotes(value) !== value) scalar.type = Scalar.QUOTE_DOUBLE;
    },
  });
  return escapeInQuotes(document.toString({ blockQuote: "literal", ...options }));
}
