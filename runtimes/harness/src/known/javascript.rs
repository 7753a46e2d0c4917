//! The known script in javascript.
