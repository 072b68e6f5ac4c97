import process from "node:process";

import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

const testFunctions = { from: "package", package: "node:test", name: ["test"] };

export default defineConfig(
  { ignores: ["**/generated"] },
  js.configs.recommended,
  { rules: { curly: "error", eqeqeq: "error", "max-len": ["error", 110] } },
  {
    files: ["**/*.ts", "**/*.tsx"],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: process.cwd() } },
    rules: {
      "@typescript-eslint/no-confusing-void-expression": "off",
      "@typescript-eslint/no-floating-promises": ["error", { allowForKnownSafeCalls: [testFunctions] }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
    },
  },
);
