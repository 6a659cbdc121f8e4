import { Command } from "commander";
import { addImageCommands } from "./commands/image.ts";

const program = new Command("cairnctl");
addImageCommands(program);
await program.parseAsync();
