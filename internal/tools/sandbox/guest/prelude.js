(() => {
  /** @type {Record<string, any>} */
  const globals = globalThis;
  /** @type {(key: string, value: unknown) => unknown} */
  const replaceValue = (_, value) => {
    if (typeof value === "bigint") return String(value);
    return value instanceof Map || value instanceof Set ? [...value] : value;
  };
  /** @param {unknown} value */
  const formatValue = (value) => {
    if (typeof value !== "object" || value instanceof Error) return String(value);
    try {
      return JSON.stringify(value, replaceValue);
    } catch {
      return String(value); // a cyclic value
    }
  };

  let hasPrinted = false;
  /** @param {unknown[]} values */
  const log = (...values) => {
    hasPrinted = true;
    globals.toStdout(values.map(formatValue).join(" "));
  };
  /** @param {unknown[]} values */
  const error = (...values) => void globals.toStderr(values.map(formatValue).join(" "));
  globals.console = { log, info: log, debug: log, table: log, warn: error, error };
  globals.print = log;

  // Models also write code as the body of an async function, with await or return.
  /** @type {(code: string) => Promise<unknown>} */
  const evaluate = async (code) => (isScript(code) ? (0, eval)(code) : evaluate.constructor(code)());
  /** @param {string} code */
  const isScript = (code) => {
    try {
      (0, eval)(`throw 0;\n${code}`);
    } catch (thrown) {
      return thrown === 0;
    }
  };

  /** @type {() => unknown} */
  let reportResult = () => {
    throw new Error("the program waits for something that will never happen");
  };
  globals.sandbox = {
    /** @param {string} code */
    start(code) {
      evaluate(code).then(
        (value) => (reportResult = () => hasPrinted || value === undefined || log(value)),
        (thrown) =>
          (reportResult = () => {
            throw thrown;
          }),
      );
    },
    finish: () => void reportResult(),
  };
})();
