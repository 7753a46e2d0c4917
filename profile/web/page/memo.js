// Spares work whose inputs have not changed.

/**
 * Remembers the last result, until an argument is another.
 * @template {unknown[]} Inputs
 * @template Result
 * @param {(...inputs: Inputs) => Result} work
 * @returns {(...inputs: Inputs) => Result}
 */
export function memo(work) {
  /** @type {{ inputs: Inputs, result: Result } | undefined} */
  let last;
  return (...inputs) => {
    if (!last || last.inputs.some((input, index) => input !== inputs[index])) last = { inputs, result: work(...inputs) };
    return last.result;
  };
}
