//! The known script in ruby.
