//! The known script in java.
