const js = require("@eslint/js");
const globals = require("globals");

const browser = "internal/serve/console/static/*.js";

module.exports = [
  js.configs.recommended,
  { ignores: [browser], languageOptions: { globals: globals.node } },
  { files: ["**/*.js"], languageOptions: { sourceType: "commonjs" } },
  { files: [browser], languageOptions: { globals: globals.browser, sourceType: "module" } },
];
