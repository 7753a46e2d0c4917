import js from '@eslint/js';

export default [
  js.configs.recommended,
  {
    rules: {
      // tsc knows the browser's globals.
      'no-undef': 'off',
      eqeqeq: 'error',
      'prefer-const': 'error',
      // Names come from the guest, so they may only ever reach a page as text.
      'no-restricted-properties': ['error', ...['innerHTML', 'outerHTML', 'insertAdjacentHTML'].map(property => ({ property }))],
    },
  },
];
