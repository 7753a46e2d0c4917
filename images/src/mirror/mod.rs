//! Reads Debian's archive without apt. A signed `InRelease` vouches for the list of packages, and
//! the list for each package.

mod deb;
mod keyring;
mod lists;

pub(crate) use lists::Mirror;
