// The ways in which a search matches a name.

/**
 * Only an exact search tells letter case apart.
 * @param {string} text
 * @param {string} form `exact`, `regex`, or anything else for a part of the name
 * @returns {((name: string) => boolean) | null} null if it is no regular expression
 */
export function nameTest(text, form) {
  if (form === 'exact') return name => name === text;
  if (form !== 'regex') {
    const part = text.toLowerCase();
    return name => name.toLowerCase().includes(part);
  }
  try {
    const pattern = new RegExp(text, 'i');
    return name => pattern.test(name);
  } catch {
    return null;
  }
}
