// Comes first in the file, to say so if the rest of it is missing.
addEventListener('DOMContentLoaded', () => {
  if (document.getElementById('end')) return;
  document.body.textContent = 'This file is cut short, so its profile cannot be shown. Copy or export it again.';
});
